"""Keywords that several methods share."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from berth._wire import Labels, Seconds, Word, duration, encode, invalid, seconds
from berth.proto.common.v1.machine_pb2 import SnapshotSchedule
from berth.proto.policy.v1.effect_pb2 import EditOptions
from berth.proto.process.v1.process_pb2 import Command, TerminalSize

CommandLine = str | Sequence[Word]
"""A line for `sh -c`, or a program and its arguments, which no shell reads."""


class CommandOptions(TypedDict, total=False):
    cwd: Word
    """Where it starts, absolute or relative to /workspace, which is the default."""
    env: Mapping[str, str]
    """Variables, over those of the image and the sandbox."""
    user: str
    """`user`, `uid`, `user:group` or `uid:gid`. Default the image's."""
    timeout: Seconds | None
    """Kills it and all that it started after this long. Its cause is then "timed_out"."""
    terminal: tuple[int, int] | None
    """Runs it on a terminal of these rows and columns. All its output is then standard output."""
    labels: Labels
    keep_awake: bool
    """Whether it keeps the sandbox from being idle. By default all do but a detached server."""
    wake_signal: int
    """Sent to it each time that it comes back from saved memory."""


class ForkOptions(TypedDict, total=False):
    memory: bool | None
    """True takes the processes too, and False never does. By default a snapshot's are taken."""
    labels: Labels
    policy: str
    """The children's policy, in place of the source's."""
    without_mounts: bool
    edit: EditOptions
    """What it means to a registered workflow."""
    request_id: str


class SandboxChanges(TypedDict, total=False):
    """What is left out stays as it is, and None removes it."""

    labels: Labels | None
    policy: str | None
    idle_timeout: Seconds | None
    time_limit: Seconds | None
    snapshot_schedule: SnapshotSchedule | None


def refuse_unknown(given: Mapping[str, object], known: type) -> None:
    """Python itself does not check keywords that arrive as `**options`."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")


def command(line: CommandLine, options: CommandOptions, *, stdin: bool) -> Command:
    refuse_unknown(options, CommandOptions)
    timeout, terminal = options.get("timeout"), options.get("terminal")
    if timeout is not None and seconds(timeout) <= 0:
        raise invalid("timeout", "must be more than zero, or None")
    return Command(
        argv=map(encode, ["sh", "-c", line] if isinstance(line, str) else line),
        cwd=encode(options.get("cwd", "")),
        env=options.get("env"),
        user=options.get("user", ""),
        stdin=stdin,
        terminal=TerminalSize(rows=terminal[0], columns=terminal[1]) if terminal else None,
        timeout=duration(timeout),
        labels=options.get("labels"),
        keep_awake=options.get("keep_awake"),
        wake_signal=options.get("wake_signal", 0),
    )
