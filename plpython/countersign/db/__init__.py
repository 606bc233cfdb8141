"""The lowest layer: the worker's connection, the commands that it is sent, and what the database answers."""
