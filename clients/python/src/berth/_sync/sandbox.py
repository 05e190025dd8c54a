# Generated from _async/sandbox.py by `make generate`. Do not edit.
"""One sandbox."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, Self, Unpack, cast, overload

from berth import _options
from berth._options import CommandLine, CommandOptions, ForkOptions, SandboxChanges
from berth._results import ExecResult
from berth._sync import commands
from berth._sync.execution import Execution
from berth._sync.path import Path
from berth._sync.port import Connection
from berth._sync.process import Process, Processes
from berth._sync.runtime import together
from berth._sync.scoped import Scoped
from berth._sync.sessions import Sessions
from berth._sync.transfer import Content
from berth._sync.volumes import Volume
from berth._sync.workflow import Workflow
from berth._sync.workspace import LiveWorkspace, Named, name_of
from berth._wire import Seconds, Word, duration, id_of, invalid, mask, number, word
from berth.errors import NotFound
from berth.proto.policy.v1.effect_pb2 import EditOptions, EditReview
from berth.proto.process.v1.process_pb2 import ExecRequest, StartProcessRequest
from berth.proto.scheduler.v1 import sandbox_pb2 as pb

if TYPE_CHECKING:
    from berth._sync.client import Berth

SandboxState = Literal[
    "creating", "starting", "running", "stopping", "stopped", "restoring",
    "deleting", "pausing", "paused", "resuming", "moving",
]  # fmt: skip


class Sandbox(LiveWorkspace[pb.Sandbox], Scoped):
    """An image running in isolation, with a volume at /workspace.

    `with` deletes it at the end of the block, and its volume too if the call that gave this handle
    made that volume.
    """

    _kind = "sandboxes"

    def __init__(self, berth: Berth, info: pb.Sandbox, *, made_volume: bool = False) -> None:
        super().__init__(berth, info)
        self._made_volume = made_volume
        self.carried: pb.Carried | None = None
        """What it got from the source of its last fork or restore through this handle."""
        self.review: EditReview | None = None
        """The effects that this fork or restore crossed, if any."""
        self.processes = Processes(self._link, self.name)
        self.sessions = Sessions(self._link, self.name)
        self.workflow = Workflow(self._link, self.name)

    @property
    def state(self) -> SandboxState:
        return cast(SandboxState, word(pb.Sandbox.State, self.info.state))

    @property
    def volume(self) -> Volume:
        if not self.info.volume:
            raise invalid("volume", "this handle does not know it: call refresh() first")
        return self.berth.volumes.named(id_of(self.info.volume))

    @property
    def workspace(self) -> Path:
        return Path(self._link, self.name, PurePosixPath("/workspace"))

    def path(self, *parts: Word) -> Path:
        """Any path in it: absolute, or relative to /workspace."""
        return self.workspace.joinpath(*parts)

    def exec(
        self,
        command: CommandLine,
        *,
        input: str | Content | None = None,
        check: bool = False,
        request_id: str = "",
        **options: Unpack[CommandOptions],
    ) -> ExecResult:
        """Runs a command to its end, and collects what it wrote. If interrupted, it kills it.

        A string is a line for `sh -c`. No shell reads a list, so use one for outside text.
        With `check`, an exit code other than zero raises `CommandFailed`.
        """
        message = _options.command(command, options, stdin=input is not None)
        request = ExecRequest(sandbox=self.name, command=message, request_id=request_id)
        result = commands.run(self._link, request, input)
        return result.check() if check else result

    def stream(
        self,
        command: CommandLine,
        *,
        stdin: bool = False,
        request_id: str = "",
        **options: Unpack[CommandOptions],
    ) -> Execution:
        """Like `exec`, but gives the output as it comes. With `stdin`, write to its `process`."""
        message = _options.command(command, options, stdin=stdin)
        request = ExecRequest(sandbox=self.name, command=message, request_id=request_id)
        return commands.stream(self._link, request)

    def spawn(
        self,
        command: CommandLine,
        *,
        stdin: bool = False,
        request_id: str = "",
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command that runs on, however long nobody reads it, and outlives this client."""
        message = _options.command(command, options, stdin=stdin)
        request = StartProcessRequest(sandbox=self.name, command=message, request_id=request_id)
        return commands.spawn(self._link, request)

    def connect(self, port: int) -> Connection:
        """Opens a TCP connection to a port on its loopback."""
        return Connection.open(self._link, self.name, port)

    @overload
    def fork(self, name: str | None = None, **options: Unpack[ForkOptions]) -> Sandbox: ...
    @overload
    def fork(
        self, name: str | None = None, *, count: int, **options: Unpack[ForkOptions]
    ) -> Forks: ...
    def fork(
        self, name: str | None = None, *, count: int | None = None, **options: Unpack[ForkOptions]
    ) -> Sandbox | Forks:
        """Makes a running copy, or `count` of them from one instant, named `{name}-1` and so on."""
        return self.berth.sandboxes._fork(self.name, name, count, options)

    def restore(
        self,
        snapshot: Named,
        *,
        files_only: bool = False,
        edit: EditOptions | None = None,
        request_id: str = "",
    ) -> None:
        """Puts it back as a snapshot has it. Its processes end, and it gets any of the snapshot."""
        request = pb.RestoreSandboxRequest(
            name=self.name,
            snapshot=name_of(snapshot),
            files_only=files_only,
            edit=edit,
            request_id=request_id,
        )
        reply = self._link.call(self._link.rpc.sandboxes.RestoreSandbox, request)
        self.info = reply.sandbox
        self._note(reply)

    def _note(self, reply: pb.RestoreSandboxResponse | pb.ForkSandboxResponse) -> None:
        self.carried = reply.carried
        self.review = reply.review if reply.HasField("review") else None

    def pause(self, *, durable: bool = False) -> None:
        """Saves its processes, and frees its memory and CPU. An exec or file call resumes it."""
        request = pb.PauseSandboxRequest(name=self.name, durable=durable)
        self.info = self._link.call(self._link.rpc.sandboxes.PauseSandbox, request)

    def resume(self, *, files_only: bool = False) -> None:
        """Carries on from a pause, or with `files_only` drops the saved processes."""
        request = pb.ResumeSandboxRequest(name=self.name, files_only=files_only)
        self.info = self._link.call(self._link.rpc.sandboxes.ResumeSandbox, request)

    def stop(self, *, durable: bool = False) -> None:
        """Ends its processes, and keeps its files."""
        request = pb.StopSandboxRequest(name=self.name, durable=durable)
        self.info = self._link.call(self._link.rpc.sandboxes.StopSandbox, request)

    def start(self) -> None:
        """Starts it if it is stopped, and resumes it if it is paused."""
        request = pb.StartSandboxRequest(name=self.name)
        self.info = self._link.call(self._link.rpc.sandboxes.StartSandbox, request)

    def wait(self, *states: SandboxState, timeout: Seconds | None = None) -> None:
        """Waits for one of `states`, by default running, paused or stopped. It wakes nothing."""
        wanted = [number(pb.Sandbox.State, "states", state) for state in states]
        request = pb.WaitSandboxRequest(name=self.name, states=wanted)
        self.info = self._link.wait(self._link.rpc.sandboxes.WaitSandbox, request, timeout)

    def refresh(self) -> Self:
        request = pb.GetSandboxRequest(name=self.name)
        self.info = self._link.call(self._link.rpc.sandboxes.GetSandbox, request)
        return self

    def update(self, *, etag: str = "", **changes: Unpack[SandboxChanges]) -> None:
        """With the `etag` from its `info`, this raises `Conflict` if it has changed since."""
        _options.refuse_unknown(changes, SandboxChanges)
        sandbox = pb.Sandbox(
            name=self.name,
            etag=etag,
            labels=changes.get("labels"),
            policy=changes.get("policy") or "",
            idle_timeout=duration(changes.get("idle_timeout")),
            time_limit=duration(changes.get("time_limit")),
            snapshot_schedule=changes.get("snapshot_schedule"),
        )
        request = pb.UpdateSandboxRequest(sandbox=sandbox, update_mask=mask(changes))
        self.info = self._link.call(self._link.rpc.sandboxes.UpdateSandbox, request)

    def delete(self, *, with_volume: bool = False) -> None:
        self.berth.sandboxes.delete(self.name, with_volume=with_volume)

    def _discard(self) -> None:
        with suppress(NotFound):
            self.delete(with_volume=self._made_volume)


class Forks(tuple[Sandbox, ...], Scoped):
    """The children of one fork. `with` deletes them and their volumes at the end of the block."""

    def __init__(self, _: Iterable[Sandbox]) -> None:
        self._link = self[0]._link

    def _discard(self) -> None:
        together([child._discard for child in self])
