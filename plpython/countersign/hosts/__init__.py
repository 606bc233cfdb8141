"""The ways into the engine. A host says who is calling, and lets the engine reach the database."""
