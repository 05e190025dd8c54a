import socket
import threading
from contextlib import suppress

_DATA, _HEADERS = 0, 1


class Relay:
    """A TCP relay on loopback, which loses replies and cuts connections when it is told to."""

    def __init__(self, address):
        host, _, port = address.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = set()
        self._to_lose = 0
        self._flowing = threading.Event()
        self._flowing.set()
        self.cuts = 0
        self.cut_every = None
        """Cuts each connection once it has carried this many bytes."""
        self.refusing = False
        self.refused = 0
        self.calls = 0
        """How many calls have begun."""
        self.holding = threading.Event()
        """Set once `hold` has a reply."""
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self, count=1):
        """Cuts the connection in place of passing on each of the next replies."""
        self._to_lose = count

    def hold(self):
        """Keeps replies back until `release`."""
        self.holding.clear()
        self._flowing.clear()

    def release(self):
        self._flowing.set()

    def cut(self):
        self._cut(*self._sockets.copy())

    def close(self):
        self.release()
        self._cut(self._listener, *self._sockets.copy())
        self._listener.close()

    def _cut(self, *sockets):
        self.cuts += 1
        _shut(*sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusing:
                    self.refused += 1
                    client.close()
                else:
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.create_connection(self._target) as server:
            for each in client, server:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            requests = threading.Thread(
                target=self._pump, args=[client, server, False], daemon=True
            )
            requests.start()
            self._pump(server, client, True)
            requests.join()
            self._sockets -= {client, server}

    def _pump(self, source, sink, replies):
        """Goes by HTTP/2's frames, to tell a reply from the connection's own traffic."""
        carried = 0
        with suppress(OSError), source.makefile("rb") as frames:
            if not replies:
                sink.sendall(frames.read(24))
            while len(header := frames.read(9)) == 9:
                frame = header + frames.read(int.from_bytes(header[:3]))
                carried += len(frame)
                self.calls += not replies and header[3] == _HEADERS
                if replies and header[3] in (_DATA, _HEADERS):
                    if not self._flowing.is_set():
                        self.holding.set()
                        self._flowing.wait()
                    if self._to_lose:
                        self._to_lose -= 1
                        self._cut(source, sink)
                        break
                if self.cut_every and carried > self.cut_every:
                    self._cut(source, sink)
                    break
                sink.sendall(frame)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
