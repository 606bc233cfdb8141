"""The connections on which `agent` makes its calls. Each call connects for itself if it must, so it learns at once of
a wrong key or an outage, and works at once after a restart. psycopg_pool connects in the background and backs off, so
there the first two are only a timeout, and the last takes seconds.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import psycopg

Connection = psycopg.AsyncConnection[Any]
_CONCURRENT_CALLS = 4


class Unreachable(Exception):
    """No connection could be had, so nothing was sent."""


class Pool:
    def __init__(self, dsn: str, needs_password: bool = False) -> None:
        self._dsn, self._needs_password = dsn, needs_password
        self._idle: list[Connection] = []
        self._busy = 0
        self._running: set[asyncio.Task[bytes]] = set()
        self._turns = asyncio.Semaphore(_CONCURRENT_CALLS)
        self._connecting = asyncio.Lock()
        self._released = asyncio.Event()

    async def fetch(self, query: bytes, parameters: Sequence[object]) -> bytes:
        """The query's one value, as PostgreSQL wrote it. Never tried twice: the first try may have committed."""
        # When cancelled, psycopg asks the server to stop the query and awaits that. The MCP SDK cancels anew at every
        # await, which would interrupt it. So the query runs shielded, and is cancelled exactly once.
        fetching = asyncio.create_task(self._fetch(query, parameters))
        self._running.add(fetching)
        fetching.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(fetching)
        finally:
            fetching.cancel()

    async def _fetch(self, query: bytes, parameters: Sequence[object]) -> bytes:
        async with self._turns:
            connection = await self._acquire()
            try:
                cursor = await psycopg.AsyncRawCursor(connection).execute(query, parameters)
            finally:
                self._release(connection)
        assert cursor.pgresult is not None
        return cursor.pgresult.get_value(0, 0) or b""

    async def check(self) -> None:
        """Raises Unreachable unless PostgreSQL still accepts this login."""
        if not self._busy:
            self._release(await self._acquire())

    async def close(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)
        while self._idle:
            await self._idle.pop().close()

    async def _acquire(self) -> Connection:
        while True:
            if self._idle:
                connection = self._idle.pop()
                if not _is_alive(connection):
                    continue
            else:
                try:
                    async with self._connecting:
                        connection = await self._connect()
                except Unreachable:
                    # The policy may allow the agent fewer connections than it has calls in flight. If it has any
                    # connection, wait for that one instead of failing.
                    if not (self._busy or self._idle):
                        raise
                    if not self._idle:
                        self._released.clear()
                        await self._released.wait()
                    continue
            self._busy += 1
            return connection

    def _release(self, connection: Connection) -> None:
        self._busy -= 1
        if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.pgconn.finish()
        self._released.set()

    async def _connect(self) -> Connection:
        try:
            connection = await Connection.connect(
                self._dsn, autocommit=True, client_encoding="UTF8", fallback_application_name="agentctl mcp"
            )
        except psycopg.OperationalError as error:
            raise Unreachable(str(error).strip()) from None
        if self._needs_password and not connection.pgconn.used_password:
            await connection.close()
            raise Unreachable("pg_hba.conf lets this login in without a password, so its key was not checked.")
        return connection


def _is_alive(connection: Connection) -> bool:
    """Costs no round trip. If the server has gone, the first read gets its last message and the second fails."""
    try:
        connection.pgconn.consume_input()
        connection.pgconn.consume_input()
    except psycopg.OperationalError:
        connection.pgconn.finish()
    return not connection.closed
