# Generated from _async/port.py by `make generate`. Do not edit.
"""TCP connections into a sandbox."""

from __future__ import annotations

from typing import Self

from berth._sync.link import Link
from berth._sync.reader import Reader
from berth._sync.transport import Duplex
from berth._wire import split
from berth.errors import Unavailable
from berth.proto.port.v1.port_pb2 import ConnectPortRequest, ConnectPortResponse


class Connection:
    """A connection to a port, for one reader and one writer at a time. Close it, or use `with`.

    Like any TCP connection, it is not resumed if it breaks.
    """

    def __init__(self, link: Link) -> None:
        self._duplex: Duplex[ConnectPortRequest, ConnectPortResponse] = Duplex(
            link.rpc.ports.ConnectPort, link.settings.metadata
        )
        self._reader = Reader(self._duplex, link.translating)
        self._finished = False
        self._closed = False

    @classmethod
    def open(cls, link: Link, sandbox: str, port: int) -> Connection:
        request = ConnectPortRequest(sandbox=sandbox, port=port)

        def attempt() -> Connection:
            connection = cls(link)
            connection._duplex.write(request)
            # The first reply is empty, and only says that it is connected.
            if connection._reader.read() is None:
                connection.close()
                raise Unavailable("the call ended before the port answered")
            return connection

        return link.retry(attempt)

    def send(self, data: bytes) -> None:
        """Sends all of `data`."""
        for piece in split(data):
            if self._closed or not self._duplex.write(ConnectPortRequest(data=piece)):
                raise BrokenPipeError("the connection to the port has ended")

    def send_eof(self) -> None:
        """Closes the sending side alone."""
        self._duplex.finish()

    def receive(self) -> bytes:
        """The next bytes, or none once the port has sent its last."""
        while not self._finished:
            try:
                reply = self._reader.read()
            except Unavailable:
                if self._closed:
                    break
                raise
            self._finished = reply is None or reply.finish
            if reply and reply.data:
                return reply.data
        return b""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if data := self.receive():
            return data
        raise StopIteration

    def close(self) -> None:
        """Cuts it at once. To know that all was delivered, `send_eof` and read to the end first."""
        self._closed = self._finished = True
        self._reader.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
