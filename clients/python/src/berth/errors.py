"""An exception for each reason in `ErrorInfo`, named after it: NO_SPACE is `NoSpace`.

Those with a counterpart in Python are that too, so `except FileNotFoundError` works on a sandbox's
paths. A reason that this release does not know is a plain `BerthError`, with its `reason`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth._results import ExecResult


class BerthError(Exception):
    """A failed call. `str()` of it is for a person; `reason` and `metadata` are for a program."""

    reason = ""

    def __init__(self, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.metadata = dict(metadata or {})

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.metadata), vars(self)


class CommandFailed(BerthError):
    """A command that was checked did not exit with zero. The SDK raises this, not the server."""

    reason = "COMMAND_FAILED"
    result: ExecResult


class FileError(BerthError, OSError):
    """The sandbox's filesystem refused. `errno` has the cause, as Linux numbers it."""

    reason = "FILE_ERROR"

    def __init__(self, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(message, metadata)
        if "errno" in self.metadata:
            self.errno = int(self.metadata["errno"])


class FileNotFound(FileError, FileNotFoundError):
    """The path does not exist."""

    reason = "FILE_NOT_FOUND"


class FileExists(FileError, FileExistsError):
    """The path exists."""

    reason = "FILE_EXISTS"


class IsADirectory(FileError, IsADirectoryError):
    """A `FileError` with EISDIR."""


class NotADirectory(FileError, NotADirectoryError):
    """A `FileError` with ENOTDIR."""


class FileAccessDenied(FileError, PermissionError):
    """A `FileError` with EACCES or EPERM."""


class RateLimited(BerthError):
    """The tenant calls too often. The call was not made."""

    reason = "RATE_LIMITED"

    @property
    def retry_after(self) -> float:
        """The seconds until another try may succeed."""
        return int(self.metadata.get("retry_after_ms", 0)) / 1000


class BadToken(BerthError):
    """The token is missing, malformed, unknown, expired or revoked."""

    reason = "BAD_TOKEN"


class NotAllowed(BerthError):
    """The token is good, but not for this call."""

    reason = "NOT_ALLOWED"


class UnknownMethod(BerthError):
    """No such method is served here."""

    reason = "UNKNOWN_METHOD"


class InvalidArgument(BerthError, ValueError):
    """The metadata's `field` has a wrong value."""

    reason = "INVALID_ARGUMENT"


class RequestIdReused(BerthError):
    """The request id was used for another request."""

    reason = "REQUEST_ID_REUSED"


class NotFound(BerthError):
    """The metadata's `resource` does not exist, or is another tenant's."""

    reason = "NOT_FOUND"


class AlreadyExists(BerthError):
    """The name is taken."""

    reason = "ALREADY_EXISTS"


class Conflict(BerthError):
    """The resource changed since the `etag` was read, or during the call."""

    reason = "CONFLICT"


class NotReady(BerthError):
    """The resource is being made, restored or deleted."""

    reason = "NOT_READY"


class TenantNotEmpty(BerthError):
    """The tenant still owns something."""

    reason = "TENANT_NOT_EMPTY"


class VolumeInUse(BerthError):
    """Another sandbox has the volume."""

    reason = "VOLUME_IN_USE"


class FilesMissing(BerthError):
    """The host lacks files that the database says it has."""

    reason = "FILES_MISSING"


class HostLost(BerthError):
    """The metadata's `host` is lost, and what it held cannot be had elsewhere."""

    reason = "HOST_LOST"


class NotDurable(BerthError):
    """The mesh has no object store, or the only copy was on a host that is lost."""

    reason = "NOT_DURABLE"


class StoreFailed(BerthError):
    """The object store is down, full, too slow or refuses its credentials."""

    reason = "STORE_FAILED"


class DataDamaged(BerthError):
    """Something in the object store, or a log, is missing or fails its check."""

    reason = "DATA_DAMAGED"


class SandboxNotRunning(BerthError):
    """The sandbox is not running."""

    reason = "SANDBOX_NOT_RUNNING"


class SandboxPaused(BerthError):
    """The sandbox was paused during the call, or is paused and the call does not wake it."""

    reason = "SANDBOX_PAUSED"


class SaveFailed(BerthError):
    """The sandbox's memory could not be saved, and it runs on."""

    reason = "SAVE_FAILED"


class MemoryUnusable(BerthError):
    """Saved memory cannot be brought back. The same call with `files_only` does without it."""

    reason = "MEMORY_UNUSABLE"


class CursorExpired(BerthError):
    """The events after the cursor are no longer all kept."""

    reason = "CURSOR_EXPIRED"


class OutOfMemory(BerthError):
    """The sandbox passed its memory limit during the call."""

    reason = "OUT_OF_MEMORY"


class StartFailed(BerthError):
    """The runtime or the guest agent could not start the sandbox."""

    reason = "START_FAILED"


class NoCapacity(BerthError):
    """No host can take the work."""

    reason = "NO_CAPACITY"


class NoSpace(BerthError):
    """A volume, root, scratch directory, tenant or pool is full."""

    reason = "NO_SPACE"


class LimitExceeded(BerthError):
    """A stated limit was passed."""

    reason = "LIMIT_EXCEEDED"


class UploadCut(BerthError):
    """An upload ended before its last byte."""

    reason = "UPLOAD_CUT"


class BadArchive(BerthError):
    """An archive is cut, corrupt or of no known format."""

    reason = "BAD_ARCHIVE"


class UnsafeArchive(BerthError):
    """An archive's entry points outside its root."""

    reason = "UNSAFE_ARCHIVE"


class RegistryDenied(BerthError):
    """The registry refused the credentials or wants some, has an address that may not be reached,
    or points to one without HTTPS.
    """

    reason = "REGISTRY_DENIED"


class RegistryFailed(BerthError):
    """The registry cannot be reached, or answered wrongly."""

    reason = "REGISTRY_FAILED"


class ProgramNotFound(BerthError):
    """The program does not exist."""

    reason = "PROGRAM_NOT_FOUND"


class ProgramNotExecutable(BerthError):
    """The program exists and cannot be run."""

    reason = "PROGRAM_NOT_EXECUTABLE"


class BadDirectory(BerthError):
    """The command's directory cannot be entered."""

    reason = "BAD_DIRECTORY"


class UnknownUser(BerthError):
    """The sandbox has no such user or group."""

    reason = "UNKNOWN_USER"


class ProcessNotFound(BerthError):
    """The sandbox has no such process."""

    reason = "PROCESS_NOT_FOUND"


class ProcessNotReady(BerthError):
    """The process has ended, or lacks the input or terminal that the call needs."""

    reason = "PROCESS_NOT_READY"


class OutputExpired(BerthError):
    """The output before the metadata's `output_start` is no longer kept."""

    reason = "OUTPUT_EXPIRED"


class PolicyInUse(BerthError):
    """A sandbox still has the policy."""

    reason = "POLICY_IN_USE"


class NotConfigured(BerthError):
    """The mesh's operator has not set this up."""

    reason = "NOT_CONFIGURED"


class QuotaExceeded(BerthError):
    """The tenant has all that the metadata's `quota` allows."""

    reason = "QUOTA_EXCEEDED"


class PortClosed(BerthError):
    """Nothing listens on that port in the sandbox."""

    reason = "PORT_CLOSED"


class BucketNotFound(BerthError):
    """The store has no such bucket."""

    reason = "BUCKET_NOT_FOUND"


class BucketDenied(BerthError):
    """The store refused the mount's credentials, or wants some."""

    reason = "BUCKET_DENIED"


class BucketUnavailable(BerthError):
    """The store cannot be reached, or answered wrongly."""

    reason = "BUCKET_UNAVAILABLE"


class EndpointRefused(BerthError):
    """The mount's endpoint has an address that tenants may not reach."""

    reason = "ENDPOINT_REFUSED"


class MountFailed(BerthError):
    """The bucket can be read, and a driver could not mount it."""

    reason = "MOUNT_FAILED"


class MountInUse(BerthError):
    """A sandbox still has the mount."""

    reason = "MOUNT_IN_USE"


class WriteNotStored(BerthError):
    """The stop or deletion is done, but a file written to a mount is not in its bucket."""

    reason = "WRITE_NOT_STORED"


class SessionOpen(BerthError):
    """The volume has a session that is open. Take it over, or end it."""

    reason = "SESSION_OPEN"


class NoSession(BerthError):
    """The call needs a session that has not begun, is not acknowledged, or is over."""

    reason = "NO_SESSION"


class HandoffChanged(BerthError):
    """The digest is not that of the handoff as it is now."""

    reason = "HANDOFF_CHANGED"


class GitFailed(BerthError):
    """git failed in the sandbox, and no step was taken."""

    reason = "GIT_FAILED"


class NoAncestor(BerthError):
    """The two workspaces have no common ancestor that can still be read."""

    reason = "NO_ANCESTOR"


class MergeConflict(BerthError):
    """The metadata's `conflicts` paths cannot be merged, and nothing was changed."""

    reason = "MERGE_CONFLICT"


class NotReproducible(BerthError):
    """Something is not pinned, or differs from the manifest."""

    reason = "NOT_REPRODUCIBLE"


class WrongEffectState(BerthError):
    """The effect is not in a state that allows this."""

    reason = "WRONG_EFFECT_STATE"


class UnsafeEdit(BerthError):
    """The fork, restore, merge or promotion would leave a workflow no safe way to finish."""

    reason = "UNSAFE_EDIT"


class WrongRegion(BerthError):
    """The volume's home is the metadata's `region`, whose gateway is at its `address`."""

    reason = "WRONG_REGION"


class RegionUnreachable(BerthError):
    """The volume's home did not answer a promotion. Try again, or use force."""

    reason = "REGION_UNREACHABLE"


class Unavailable(BerthError):
    """Berth did not answer for as long as the client retries. The work may have been done."""

    reason = "UNAVAILABLE"


class DeadlineExceeded(BerthError, TimeoutError):
    """A wait or a call ran out of time. The work may still finish."""

    reason = "DEADLINE_EXCEEDED"


class Internal(BerthError):
    """A fault in Berth."""

    reason = "INTERNAL"
