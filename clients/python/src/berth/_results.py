"""What commands, file calls, diffs, merges and lints give."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from berth._wire import decode, word
from berth.errors import CommandFailed
from berth.proto.file.v1 import file_pb2
from berth.proto.policy.v1.effect_pb2 import EditReview
from berth.proto.process.v1 import process_pb2
from berth.proto.snapshot.v1 import diff_pb2, lint_pb2, merge_pb2

Cause = Literal["exited", "signaled", "timed_out", "killed", "out_of_memory", "abandoned"]

_QUOTED_BYTES = 2000


@dataclass(frozen=True)
class Exit:
    """How a process ended."""

    exit_code: int
    """As a shell would report it: its own code, 128 plus the signal, or 124 after a timeout."""
    cause: Cause
    signal: int
    """The number of the signal that ended it, or zero."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class ExecResult(Exit):
    """How a command ended, and all that it wrote."""

    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        """Standard output as UTF-8, with U+FFFD for any bytes that are not."""
        return self.stdout.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        return self.stderr.decode(errors="replace")

    def check(self) -> Self:
        """Raises `CommandFailed` unless it exited with zero."""
        if self.ok:
            return self
        how = "failed" if self.cause == "exited" else f"ended ({self.cause.replace('_', ' ')})"
        message = f"the command {how} with code {self.exit_code}"
        last_words = (self.stderr or self.stdout)[-_QUOTED_BYTES:].decode(errors="replace").strip()
        error = CommandFailed(f"{message}: {last_words}" if last_words else message)
        error.result = self
        raise error


@dataclass(frozen=True)
class Output:
    """A piece of what a process wrote."""

    stream: Literal["stdout", "stderr"]
    offset: int
    """Of its first byte. Offsets count the bytes of both streams together."""
    data: bytes


@dataclass(frozen=True)
class FileInfo:
    """What is at a path."""

    path: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    """Its permission bits."""
    uid: int
    gid: int
    modified: datetime
    link_target: str | None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class FileEvent:
    """A change to a watched path. After "overflow", events were dropped: look again."""

    kind: Literal["created", "modified", "removed", "overflow"]
    path: str


@dataclass(frozen=True)
class Change:
    """A file or link that differs between two workspaces."""

    kind: Literal["added", "modified", "deleted"]
    path: str
    """Relative to /workspace."""
    old: FileInfo | None = field(default=None, repr=False)
    new: FileInfo | None = field(default=None, repr=False)
    patch: bytes = field(default=b"", repr=False)
    """In git's format, if it was asked for."""


@dataclass(frozen=True)
class MergeConflictInfo:
    """A path that cannot be merged."""

    kind: Literal["text", "binary", "delete_edit", "file_directory", "mode", "scope"]
    path: str


@dataclass(frozen=True)
class MergeResult:
    """What a merge did, or would do. The lists have the first 1,000, and the counts count all."""

    changes: list[Change]
    change_count: int
    conflicts: list[MergeConflictInfo]
    conflict_count: int
    before: str | None
    """The snapshot that was taken of the target first. None for a dry run."""
    base_uid: str
    from_uid: str
    git_refs: list[str]
    """Where both sides had changed a repository, the refs that now name the source's HEAD."""
    review: EditReview | None
    """The effects that it crosses, if any."""


@dataclass(frozen=True)
class Finding:
    """One thing in a workspace that would not last."""

    problem: Literal[
        "absolute_path",
        "outside_link",
        "credential",
        "scratch_work",
        "missing_handoff",
        "stale_handoff",
    ]
    path: str
    line: int | None
    message: str


@dataclass(frozen=True)
class LintReport:
    findings: list[Finding]
    summary: lint_pb2.LintSummary
    """What was looked at."""


def finding_of(message: lint_pb2.Finding) -> Finding:
    problem = word(message.Problem, message.problem)
    return Finding(problem, decode(message.path), message.line or None, message.message)


def exit_of(message: process_pb2.Exit) -> Exit:
    return Exit(message.code, word(message.Cause, message.cause), message.signal)


def file_info_of(message: file_pb2.FileInfo) -> FileInfo:
    return FileInfo(
        path=decode(message.path),
        kind=word(message.Kind, message.kind),
        size=message.size_bytes,
        mode=message.mode,
        uid=message.uid,
        gid=message.gid,
        modified=_time(message),
        link_target=decode(message.link_target) or None,
    )


def _time(message: file_pb2.FileInfo) -> datetime:
    """A file may have any time, and one such file must not fail the listing of its directory."""
    try:
        return message.modify_time.ToDatetime(UTC)
    except ValueError:
        return (datetime.max if message.modify_time.seconds > 0 else datetime.min).replace(
            tzinfo=UTC
        )


def file_event_of(message: file_pb2.FileEvent) -> FileEvent | None:
    if message.kind == message.KIND_WATCHING:
        return None
    return FileEvent(word(message.Kind, message.kind), decode(message.path))


def change_of(message: diff_pb2.Change, patch: bytes = b"") -> Change:
    return Change(
        kind=word(message.Kind, message.kind),
        path=decode(message.path),
        old=file_info_of(message.old_file) if message.HasField("old_file") else None,
        new=file_info_of(message.new_file) if message.HasField("new_file") else None,
        patch=patch,
    )


def merge_result_of(message: merge_pb2.MergeResponse) -> MergeResult:
    return MergeResult(
        changes=[change_of(change) for change in message.changes],
        change_count=message.change_count,
        conflicts=[
            MergeConflictInfo(word(conflict.Kind, conflict.kind), decode(conflict.path))
            for conflict in message.conflicts
        ],
        conflict_count=message.conflict_count,
        before=message.before or None,
        base_uid=message.base_uid,
        from_uid=message.from_uid,
        git_refs=list(message.git_refs),
        review=message.review if message.HasField("review") else None,
    )
