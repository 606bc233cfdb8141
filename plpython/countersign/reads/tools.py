"""Declares the tools for reading."""

from countersign.calls.tools import AGENTS, Argument, Tool
from countersign.policy import limits
from countersign.reads import describe, explain, select

_SELECT = Argument("sql", "One PostgreSQL SELECT.")

TOOLS = [
    Tool(
        describe.describe_schema,
        AGENTS,
        "List the tables in your scope and what you may do with each. Name a table to get its columns and keys.",
        "`tables`, `total`, `truncated`; for a named table, its `columns`, keys and comments",
        (
            Argument("table_name", "A table, named as in SQL.", default="NULL", characters=300),
            Argument("search", "Text to find in names of tables and columns.", default="NULL", characters=300),
        ),
    ),
    Tool(
        select.run_sql,
        AGENTS,
        "Run one SELECT within your scope. A long result is cut short and marked truncated.",
        "`columns`, `rows`, `row_count`, `truncated`",
        (
            _SELECT,
            Argument("purpose", "Why you are reading this.", default="NULL", characters=limits.SUMMARY_CHARACTERS),
        ),
    ),
    Tool(
        explain.explain_sql, AGENTS, "Show the plan of one SELECT without running it.", "`plan`, `detailed`", (_SELECT,)
    ),
]
