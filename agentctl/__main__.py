"""Runs `python -m agentctl`, which is how an MCP client's configuration starts the server."""

from agentctl.cli import main

main()
