"""Backfills: one statement on more rows than a transaction should hold, previewed and committed in batches."""
