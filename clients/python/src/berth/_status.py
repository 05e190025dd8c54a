"""From gRPC's errors to the SDK's."""

from typing import cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from berth import errors

_BY_REASON = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.BerthError) and vars(kind).get("reason")
}

# Linux's numbers, whatever this machine's are.
_BY_ERRNO: dict[str, type[errors.FileError]] = {
    "1": errors.FileAccessDenied,
    "13": errors.FileAccessDenied,
    "20": errors.NotADirectory,
    "21": errors.IsADirectory,
}

# Berth gives a reason with every error, so one without comes from the transport. That reports a
# broken connection under several codes: all but these.
_BY_CODE: dict[grpc.StatusCode, type[errors.BerthError]] = {
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineExceeded,
    grpc.StatusCode.OUT_OF_RANGE: errors.LimitExceeded,
    grpc.StatusCode.PERMISSION_DENIED: errors.NotAllowed,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.LimitExceeded,
    grpc.StatusCode.UNAUTHENTICATED: errors.BadToken,
    grpc.StatusCode.UNIMPLEMENTED: errors.UnknownMethod,
}

# gRPC has no code for a connection that was never made.
_NEVER_CONNECTED = ("failed to connect", "errors resolving", "DNS resolution failed")


class Unreached(errors.Unavailable):
    """No connection could be made, so this attempt sent nothing."""


def translate(error: grpc.RpcError, endpoint: str) -> errors.BerthError:
    call = cast(grpc.Call, error)
    message = call.details() or call.code().name
    if info := _error_info(call):
        kind = _BY_REASON.get(info.reason, errors.BerthError)
        if kind is errors.FileError:
            kind = _BY_ERRNO.get(info.metadata.get("errno", ""), kind)
        translated = kind(message, info.metadata)
        translated.reason = info.reason
        return translated
    if call.code() in _BY_CODE:
        return _BY_CODE[call.code()](message)
    kind = Unreached if message.startswith(_NEVER_CONNECTED) else errors.Unavailable
    return kind(f"cannot reach Berth at {endpoint}: {message}", {"endpoint": endpoint})


def _error_info(call: grpc.Call) -> ErrorInfo | None:
    trailers = cast(tuple[tuple[str, bytes], ...], call.trailing_metadata() or ())
    for key, value in trailers:
        if key == "grpc-status-details-bin":
            for detail in Status.FromString(value).details:
                info = ErrorInfo()
                if detail.Unpack(info) and info.domain == "berth":
                    return info
    return None
