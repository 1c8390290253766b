"""Listens for HTTP, and bounds how many connections there are and how long each may take.

aiohttp has no limit on either. A client that stalls would hold its descriptor and its buffers for good.
"""

import asyncio
import logging
import resource
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from driftline.schemas.throttled_log import ThrottledLog

log = ThrottledLog(logging.getLogger(__name__), seconds=60)

MAX_CONNECTIONS = 512
REQUEST_SECONDS = 20.0  # from connecting, or from a later request's first byte, until it is answered
IDLE_SECONDS = (
    75.0  # between requests: longer than load balancers keep a connection, so that they close first
)
_MAX_HEADERS = 64  # each of up to 8 kB
_READ_BUFFER_BYTES = 16 << 10
_SWEEP_SECONDS = 0.5
_SECONDS_TO_FINISH = 10  # for the requests in hand, after SIGTERM


class _Connection(asyncio.Protocol):
    """Passes everything on to aiohttp's protocol, and notes when the connection is to be closed."""

    def __init__(self, http: asyncio.Protocol, connections: "_Connections") -> None:
        self.deadline, self._is_idle = time.monotonic() + REQUEST_SECONDS, False
        self._http, self._connections = http, connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._http.connection_made(transport)
        self._connections.add(self, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.pop(self, None)
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self.deadline, self._is_idle = time.monotonic() + REQUEST_SECONDS, False
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def answered(self) -> None:
        self.deadline, self._is_idle = time.monotonic() + IDLE_SECONDS, True
        if transport := self._connections.open.pop(self, None):
            self._connections.open[self] = transport


class _Connections:
    def __init__(self) -> None:
        self.open: dict[_Connection, asyncio.Transport] = {}  # the longest without an answer first
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # Many are accepted at once, before any is closed to make room.
        self._most = MAX_CONNECTIONS if descriptors < 0 else min(MAX_CONNECTIONS, descriptors // 2)
        self.backlog = self._most // 4

    def add(self, connection: _Connection, transport: asyncio.Transport) -> None:
        """The newest is kept, so that stalled clients cannot shut out the others, or the probes."""
        self.open[connection] = transport
        if len(self.open) > self._most:
            log.warning("There are %d connections. Closing those longest without an answer.", self._most)
            self.open.pop(next(iter(self.open))).abort()

    async def close_overdue(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for connection in [one for one in self.open if one.deadline < now]:
                self.open.pop(connection).abort()


async def _on_answer(request: web.Request, response: web.StreamResponse) -> None:
    if request.transport and isinstance(connection := request.transport.get_protocol(), _Connection):
        connection.answered()


@asynccontextmanager
async def listening(application: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Gives the port. On leaving, it is closed and the requests in hand are finished. Raises OSError."""
    application.on_response_prepare.append(_on_answer)
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=_SECONDS_TO_FINISH,
        max_headers=_MAX_HEADERS,
        read_bufsize=_READ_BUFFER_BYTES,
    )
    await runner.setup()
    assert runner.server is not None
    new_http: Callable[[], asyncio.Protocol] = runner.server
    connections = _Connections()
    sweeping = asyncio.create_task(connections.close_overdue())
    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(new_http(), connections), host, port, backlog=connections.backlog
        )
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
    finally:
        await runner.cleanup()
        sweeping.cancel()
