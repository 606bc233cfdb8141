"""The MCP server, with one tool for each function that list_tools() names. A call comes in by `stdio` or `http`,
and goes through `server`, `agent` and one of the `lines` to the engine. `replies` shapes the answer.
"""
