"""Email and SMS that are drafted first. The dispatcher (`agentctl worker`) delivers what has been released."""
