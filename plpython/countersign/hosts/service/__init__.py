"""The host for servers without plpython3u or a superuser: the engine runs in `agentctl serve`."""
