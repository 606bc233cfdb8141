"""Sessions by name, always with the keys that were first made. `Database.agent` would quietly make new ones."""

from tests.harness import Session


class Logins:
    """Call it with an agent's or a role's name. Each has one connection, opened when it is first asked for."""

    def __init__(self, db):
        self._db, self._sessions = db, {}

    def __call__(self, name):
        if name not in self._sessions:
            self._sessions[name] = Session(self._db.urls.get(name) or self._db.server.dsn(self._db.name, name))
        return self._sessions[name]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for session in self._sessions.values():
            session.connection.close()
