"""The row engine: runs statements, captures their rows, compares runs and takes snapshots. kind.py is the way in."""
