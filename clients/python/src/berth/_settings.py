"""Where a client connects, and as whom."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import grpc

from berth._wire import CHUNK_BYTES, LocalPath, invalid
from berth.errors import BadToken

CHANNEL_OPTIONS = (
    # The client paces its own retries, so gRPC must be ready to connect whenever it tries.
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Despite its name, the time that a connection may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    # A connection that goes silent is found out within half a minute.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A fixed window bounds the memory behind a slow reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * CHUNK_BYTES),
    ("grpc.http2.max_frame_size", CHUNK_BYTES),
    ("grpc.max_metadata_size", 64 << 10),
)


@dataclass(frozen=True)
class Settings:
    endpoint: str
    target: str
    credentials: grpc.ChannelCredentials | None
    metadata: tuple[tuple[str, str], ...] = field(repr=False)
    retry_for: float

    @classmethod
    def find(
        cls,
        endpoint: str | None,
        token: str | None,
        ca_file: LocalPath | None,
        retry_for: float,
        traceparent: str | None,
    ) -> Self:
        """Takes what is not given from the environment."""
        endpoint = _given(endpoint, "endpoint")
        target, secure = _parse(endpoint)
        token = _given(token, "token")
        if not re.fullmatch("[!-~]+", token):
            raise BadToken("the token is empty, or has a character that no token has")
        metadata = [("authorization", f"Bearer {token}")]
        if traceparent:
            metadata.append(("traceparent", traceparent.strip()))
        credentials = _trust(ca_file or os.environ.get("BERTH_CA_FILE")) if secure else None
        return cls(endpoint, target, credentials, tuple(metadata), retry_for)


def _given(value: str | None, name: str) -> str:
    variable = f"BERTH_{name.upper()}"
    if value is None and not (value := os.environ.get(variable)):
        raise invalid(name, f"pass one, or set {variable}. `berth dev` writes it to .berth/env")
    return value.strip()


def _parse(endpoint: str) -> tuple[str, bool]:
    """gRPC's name for an endpoint, and whether it has TLS."""
    problem = f"{endpoint!r} is not of the form http://HOST:PORT or https://HOST:PORT"
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        port = url.port or {"http": 80, "https": 443}.get(url.scheme)
    except ValueError:
        raise invalid("endpoint", problem) from None
    host = url.hostname or ""
    extras = url.path.strip("/") or url.query or url.fragment or url.username
    if url.scheme not in ("http", "https") or extras or not re.fullmatch(r"[\w.:-]+", host):
        raise invalid("endpoint", problem)
    return f"dns:///{f'[{host}]' if ':' in host else host}:{port}", url.scheme == "https"


def _trust(ca_file: LocalPath | None) -> grpc.ChannelCredentials:
    """The authorities in a file, or else this machine's, or if it has no such file gRPC's own."""
    ca_file = ca_file or ssl.get_default_verify_paths().cafile
    if ca_file is None:
        return grpc.ssl_channel_credentials()
    try:
        authorities = Path(ca_file).read_bytes()
    except OSError as error:
        raise invalid("ca_file", f"cannot read {ca_file}: {error.strerror}") from error
    if b"-----BEGIN CERTIFICATE-----" not in authorities:
        raise invalid("ca_file", f"{ca_file} holds no certificate in PEM")
    return grpc.ssl_channel_credentials(authorities)
