"""Builds: tables, columns and indexes that an agent adds, and may drop again."""
