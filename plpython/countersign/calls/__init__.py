"""What every call has, whatever its tool: admission, arguments, budgets, refusals and a usage row."""
