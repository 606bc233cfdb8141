"""An agent's text can neither hide nor fake a part of what is approved."""

import io
from decimal import Decimal

import pytest
from rich.console import Console

from agentctl import output
from agentctl.review import terminal, text
from agentctl.review.text import Piece

LOOK_ALIKES = [
    *(None, "NULL", "", "empty", " ", "  ", "␣", "a", "a ", " a", "a b", "a  b", "a\xa0b", "a\tb", "a\nb", "a\\nb"),
    *(
        "a\u200b",
        "a\u3164",
        "a\ufe0f",
        '"a"',
        "a\\",
        text.Remark("set at commit"),
        "set at commit",
        1,
        "1",
        Decimal("1.0"),
    ),
]


def test_values_that_differ_look_different_without_colour():
    shown = [text.flat(text.cell(value, quoted=True)) for value in LOOK_ALIKES]
    assert len(set(shown)) == len(shown)
    assert not any(output.is_unseen(character) for character in "".join(shown))
    assert shown[:9] == ["NULL", '"NULL"', '""', '"empty"', '"␣"', '"␣␣"', '"\\u2423"', '"a"', '"a␣"']


@pytest.mark.parametrize("character", "\x1b\r\b\x7f\x9b\u202e\u2066\u200d\u2028\U000e0041\u2800")
def test_a_character_that_acts_or_hides_is_spelled_out(character):
    spelled = ascii(character)[1:-1]
    assert text.spelled(f"é{character}b") == [Piece("é"), Piece(spelled, "mark"), Piece("b")]
    assert text.flat(text.cell({"key": [character]}, quoted=False)).isascii()
    assert output.inert(character) == spelled


def test_ordinary_writing_is_left_alone_but_not_a_tower_of_accents():
    for writing in ("Zoë’s café", "東京", "Tiếng Việt", "हिन्दी"):  # noqa: RUF001
        assert text.spelled(writing) == [Piece(writing)]
    assert text.spelled("a" + "\u0301" * 5)[1] == Piece("\\u0301\\u0301", "mark")


def test_right_to_left_words_are_set_apart_from_what_surrounds_them():
    assert text.spelled("'אב גד' < 12 אב ") == [
        Piece("'"),
        Piece("אב גד", "rtl"),
        Piece("' < 12 "),
        Piece("אב", "rtl"),
        Piece(" "),
    ]


def test_a_small_number_is_written_out():
    assert text.flat(text.cell(Decimal("0.00000010"), quoted=True)) == "0.00000010"


def test_text_stays_whole_and_inside_its_frame_in_a_narrow_terminal():
    screen = Console(file=io.StringIO(), width=30)
    screen.print(terminal.block("SQL", "[conceal]" + "x" * 100 + "\n" * 500 + "Can be undone."))
    _, *inside, _ = screen.file.getvalue().splitlines()
    assert all(line.startswith("│") for line in inside)
    assert "".join(inside).count("x") == 100
    for part in ("[conceal]", "499 blank lines", "501 Can be undone."):
        assert part in "".join(inside)
