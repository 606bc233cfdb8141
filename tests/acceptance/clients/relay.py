"""A TCP relay on loopback: with a certificate it is an HTTPS proxy, and it can be made to fall silent."""

import asyncio
import contextlib
import ssl

import anyio.from_thread


class Relay:
    def __init__(self, target=None):
        self.port, self.target, self.is_silent = None, target, False

    async def serve(self, *client):
        upstream = await asyncio.open_connection("127.0.0.1", self.target)
        await asyncio.gather(self._copy(client[0], upstream[1]), self._copy(upstream[0], client[1]))

    async def _copy(self, reader, writer):
        try:
            with contextlib.suppress(OSError):
                while data := await reader.read(65536):
                    if not self.is_silent:
                        writer.write(data)
        finally:
            writer.transport.abort()


@contextlib.contextmanager
def relaying(target=None, certificate=None):
    """To a port of this machine, which may also be set later."""
    relay, tls = Relay(target), certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if tls:
        tls.load_cert_chain(certificate)
    with anyio.from_thread.start_blocking_portal() as portal:
        server = portal.call(lambda: asyncio.start_server(relay.serve, "127.0.0.1", 0, ssl=tls))
        relay.port = server.sockets[0].getsockname()[1]
        try:
            yield relay
        finally:
            portal.call(server.close)
