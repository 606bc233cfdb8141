"""The tools that only read: a SELECT, its plan, and the description of the schema."""
