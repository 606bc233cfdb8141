"""`agentctl serve`, and its clients. `app` puts the routes together; `in_database` and `in_process` are the two ways in
which they reach the engine. `client` is how the other commands send their tool calls to a service.
"""
