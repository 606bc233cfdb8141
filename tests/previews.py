"""For tests that compare the rows of a preview."""


def unnamed(rows):
    """Without their labels, which tests/integration/writes/test_labels.py is about."""
    return [{name: field for name, field in row.items() if name not in ("label", "references")} for row in rows]
