"""Finding the edit within a long value."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl.review import edits, text

STORY = "A mad scientist must battle a teacher in the Canadian Rockies. "


def edited(before, after):
    return [[piece.text for piece in side if piece.is_edited] for side in edits.compared(before, after, quoted=False)]


def test_only_the_words_that_differ_are_marked():
    assert edited(STORY, STORY.replace("mad", "kind").replace("Canadian ", "")) == [["mad", " Canadian"], ["kind"]]
    assert edited({"notes": STORY, "qty": 1}, {"notes": STORY, "qty": 12}) == [["1"], ["12"]]


def test_a_short_or_another_value_is_shown_whole():
    assert edited("17.99", "17.98") == edited(STORY, "z" * 80) == edited(STORY, None) == [[], []]


def test_a_long_unchanged_stretch_is_counted():
    _, after = edits.compared(STORY * 500 + "End", STORY * 500 + "Fin", quoted=True)
    assert len(text.flat(after)) < 120 and text.flat(after).endswith('Rockies. Fin"')
    assert after[0].kind == "mark" and "characters unchanged" in after[0].text


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(*[st.text('ab .\n\x1f"é', max_size=12)] * 3)  # too short for any stretch to be folded
def test_nothing_that_differs_is_lost_or_left_unmarked(old, new, tail):
    values = (f"{STORY[:40]}{old}.{tail[:3]}", f"{STORY[:40]}{new}.{tail[:3]}")
    sides = edits.compared(*values, quoted=True)
    assert [text.flat(side) for side in sides] == [text.flat(text.cell(value, quoted=True)) for value in values]
    if any(piece.is_edited for side in sides for piece in side):
        assert len({text.flat([piece for piece in side if not piece.is_edited]) for side in sides}) == 1
