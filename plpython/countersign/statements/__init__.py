"""From an agent's SQL text to a statement that may run. prepare.py is the way in."""
