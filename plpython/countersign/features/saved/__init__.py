"""Saved queries: a named SELECT that an approver publishes as a report, an automation or a pipeline."""
