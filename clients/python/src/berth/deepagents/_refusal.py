"""Which failures the model is told of.

One that its own request caused is a result, which it can act on. Any other is raised, so that an
outage fails the run, and never passes for a missing file.
"""

import errno

from berth import BerthError, errors


class Refusal(Exception):
    """A request that the back end itself turns down."""


REFUSALS = (
    Refusal,
    UnicodeEncodeError,
    errors.BadDirectory,
    errors.FileError,
    errors.InvalidArgument,
    errors.LimitExceeded,
    errors.NoSpace,
    errors.ProgramNotFound,
)

_CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


def code(error: Exception) -> str:
    """Deep Agents' word for it, or where it has none, the message and Berth's reason."""
    if isinstance(error, OSError) and error.errno in _CODES:
        return _CODES[error.errno]
    return f"{error} ({error.reason})" if isinstance(error, BerthError) else str(error)


def about(path: str, error: Exception) -> str:
    return f"File '{path}': {code(error)}"
