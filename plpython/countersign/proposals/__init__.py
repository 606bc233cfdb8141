"""What every kind of proposal shares. Read propose.py, decide.py and commit.py, in that order."""
