"""The policy file as typed data, and the limits. admin/ makes the database match it."""
