"""What an administrator does. Unlike a call, it works in its caller's own transaction. operations.py is the way in."""
