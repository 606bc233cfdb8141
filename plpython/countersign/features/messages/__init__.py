"""Email and SMS that are drafted first. `agentctl worker` delivers what has been released."""
