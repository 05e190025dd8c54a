"""Calls the mock as Python programs do, with no settings of its own."""

import socket
import ssl

from pip._vendor import requests

print(requests.get("https://api.test/tools/requests").text, end="")

context = ssl.create_default_context()
# The default from Python 3.13 on.
context.verify_flags |= ssl.VERIFY_X509_STRICT
tls = context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
tls.sendall(
    b"GET /socket/tools/python HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)
reader = tls.makefile("rb")
print(reader.readline().split()[1].decode())
while reader.readline().strip():
    pass
# The last ends as the secret begins, and must not be held back for that.
for message in [b"one", b"two", b"task"]:
    key = b"\x01\x02\x03\x04"
    masked = bytes(byte ^ key[at % 4] for at, byte in enumerate(message))
    tls.sendall(bytes([0x81, 0x80 | len(message)]) + key + masked)
    print(reader.read(2 + len(message))[2:].decode())
