"""The default host: the engine runs inside the caller's own backend. Only this package imports plpy."""
