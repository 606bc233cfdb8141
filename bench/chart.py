"""Draws the chart of docs/performance.md: for each headline figure, its time as a multiple of its target's."""

from pathlib import Path
from xml.sax.saxutils import escape

from bench.timing import Figure

PATH = Path(__file__).parent.parent / "docs/images/performance.svg"
GROUPS = {"mcp", "writes", "partitions", "application"}  # those that have a headline
_LEFT, _BARS, _ROW, _TOP = 330, 330, 30, 46


def draw(figures: list[Figure]) -> None:
    shares = {figure.headline: _share_of_target(figure) for figure in figures if figure.headline}
    scale, bottom = _BARS / max(2, *shares.values()), _TOP + _ROW * len(shares)
    parts = ['<text x="12" y="22" font-weight="bold">Time taken, as a multiple of the target</text>']
    for number, (name, share) in enumerate(shares.items()):
        y, end = _TOP + number * _ROW, _LEFT + max(1, share) * scale
        colour, verdict = ("#2b7a55", "met") if share <= 1 else ("#c2571a", "missed")
        parts += [
            f'<text x="{_LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{share * scale:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{end + 8:.0f}" y="{y + 15}">{share:.2f}, {verdict}</text>',
        ]
    target = f"{_LEFT + scale:.0f}"
    parts += [
        f'<path d="M{target} {_TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{target}" y="{bottom + 16}" text-anchor="middle">target</text>',
    ]
    size = f'width="{_LEFT + _BARS + 110}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    PATH.write_text("\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]), encoding="utf-8")


def _share_of_target(figure: Figure) -> float:
    return figure.judged / figure.at_most if figure.at_most else (figure.at_least or 1) / figure.judged
