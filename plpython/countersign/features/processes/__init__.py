"""The company's own routines as actions, and the tasks that those complete."""
