"""Exports: the rows of one SELECT, kept as CSV until they expire."""
