"""The one background process: it delivers messages, runs automations and applies retention."""
