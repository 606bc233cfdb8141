"""Tells approvers, by email and by webhook, of proposals and alerts. The dispatcher (`agentctl worker`) sends them."""
