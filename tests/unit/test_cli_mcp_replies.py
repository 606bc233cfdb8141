import json
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentctl.mcp import replies


def sent(value):
    result = replies.result("run_sql", f'{{"ok": true, "rows": {value}}}'.encode())
    return result["structuredContent"]["rows"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("9007199254740991", 9007199254740991),
        ("9007199254740993", "9007199254740993"),
        ("1152921504606846976", "1152921504606846976"),  # A double holds it, and JavaScript prints other digits.
        ("0.30000000000000004", 0.30000000000000004),
        ("2.5000000000000000", 2.5),
        ("0.33333333333333333333", "0.33333333333333333333"),
        ("0." + "0" * 400 + "1", "0." + "0" * 400 + "1"),
    ],
)
def test_a_number_is_a_string_only_if_a_double_would_change_it(number, expected):
    assert sent(number) == expected


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.text('"\\-.0123456789 ,[é', max_size=40),
    st.builds(lambda digits, scale: Decimal(f"{digits}e-{scale}"), st.integers(-(10**20), 10**20), st.integers(0, 20)),
)
@example('\\" 12345678901234567890 \\', Decimal("-9007199254740995"))
def test_every_digit_survives_a_double_and_no_text_is_touched(text, number):
    before, nested, after = sent(f"[{json.dumps(text)}, {{{json.dumps(text)}: [{number:f}]}}, {json.dumps(text)}]")
    (value,) = nested[text]
    assert before == after == text
    assert Decimal(value if isinstance(value, str) else repr(float(value))) == number


def test_brackets_in_text_neither_hide_nor_fake_deep_nesting():
    assert sent(json.dumps(["[" * 500])) == ["[" * 500]
    hidden = '["], [", ' * 300 + "0" + "]" * 300
    assert "structuredContent" not in replies.result("run_sql", f'{{"ok": true, "rows": {hidden}}}'.encode())
