"""How a spreadsheet shows a number."""

import pytest

from countersign.features.imports import formats
from countersign.features.imports.problems import BadValue

PHONE = r"[<=9999999]###\-####;\(###\)\ ###\-####"
ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("number", "code", "expected"),
    [
        ("21340001", r"00000\-0000", "02134-0001"),
        ("78051120", "000-00-0000", "078-05-1120"),
        ("5551234", PHONE, "555-1234"),
        ("2125551234", PHONE, "(212) 555-1234"),
        ("612345678", r'0#" "##" "##" "##" "##', "06 12 34 56 78"),
        ("42", '"INV-"0000', "INV-0042"),
        ("123456", "000", "123456"),
        ("-501", "00000", "-00501"),
        ("1.1", "0.00", "1.10"),
        ("1.005", "0.0#", "1.01"),
        ("0.5", "#.##", ".5"),
        ("1234567,5", "#,##0.00 [$€-407]", "1.234.567,50 €"),
        ("-1234.5", ACCOUNTING, "$(1,234.50)"),
        ("0", ACCOUNTING, "$-"),
        ("-3", "0;[Red]-0", "-3"),
        ("0.155", "0.0%", "15.5%"),
        ("-2.5", 'General" kg"', "-2.5 kg"),
        ("12", "@", "12"),
    ],
)
def test_a_text_column_gets_what_the_sheet_shows_and_any_other_the_number(number, code, expected):
    cell = formats.written(number, code)
    assert (formats.read(cell, as_text=True), formats.read(cell, as_text=False)) == (expected, number)


@pytest.mark.parametrize(
    ("number", "code", "cause"),
    [
        ("4.11111111111111E+15", "0", "15 digits"),
        ("1200", "0.00E+00", "format 0.00E"),
        ("1.5", "# ?/?", "format"),
        ("1200", "0,", "format"),
        ("-5", PHONE, "format"),
        ("501", formats.UNKNOWN, "xlsx"),
    ],
)
def test_what_cant_be_shown_rightly_is_refused(number, code, cause):
    with pytest.raises(BadValue, match=cause):
        formats.shown(number, code)
