"""Imports: delimited text is read, matched with a table's rows, and proposed as an UPDATE and an INSERT."""
