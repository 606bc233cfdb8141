"""Takes a committed change back from its snapshots. requests.py is the way in."""
