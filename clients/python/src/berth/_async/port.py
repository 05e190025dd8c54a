"""TCP connections into a sandbox."""

from __future__ import annotations

from typing import Self

from berth._async.link import AsyncLink
from berth._async.reader import AsyncReader
from berth._async.transport import AsyncDuplex
from berth._wire import split
from berth.errors import Unavailable
from berth.proto.port.v1.port_pb2 import ConnectPortRequest, ConnectPortResponse


class AsyncConnection:
    """A connection to a port, for one reader and one writer at a time. Close it, or use `with`.

    Like any TCP connection, it is not resumed if it breaks.
    """

    def __init__(self, link: AsyncLink) -> None:
        self._duplex: AsyncDuplex[ConnectPortRequest, ConnectPortResponse] = AsyncDuplex(
            link.rpc.ports.ConnectPort, link.settings.metadata
        )
        self._reader = AsyncReader(self._duplex, link.translating)
        self._finished = False
        self._closed = False

    @classmethod
    async def open(cls, link: AsyncLink, sandbox: str, port: int) -> AsyncConnection:
        request = ConnectPortRequest(sandbox=sandbox, port=port)

        async def attempt() -> AsyncConnection:
            connection = cls(link)
            await connection._duplex.write(request)
            # The first reply is empty, and only says that it is connected.
            if await connection._reader.read() is None:
                await connection.aclose()
                raise Unavailable("the call ended before the port answered")
            return connection

        return await link.retry(attempt)

    async def send(self, data: bytes) -> None:
        """Sends all of `data`."""
        for piece in split(data):
            if self._closed or not await self._duplex.write(ConnectPortRequest(data=piece)):
                raise BrokenPipeError("the connection to the port has ended")

    async def send_eof(self) -> None:
        """Closes the sending side alone."""
        await self._duplex.finish()

    async def receive(self) -> bytes:
        """The next bytes, or none once the port has sent its last."""
        while not self._finished:
            try:
                reply = await self._reader.read()
            except Unavailable:
                if self._closed:
                    break
                raise
            self._finished = reply is None or reply.finish
            if reply and reply.data:
                return reply.data
        return b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := await self.receive():
            return data
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Cuts it at once. To know that all was delivered, `send_eof` and read to the end first."""
        self._closed = self._finished = True
        self._reader.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
