# Generated from _async/process.py by `make generate`. Do not edit.
"""Steering a process.

Input goes by offset: each piece is sent until it is acknowledged, and the sandbox skips the bytes
that it has, so a broken connection neither loses nor repeats one.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from berth._results import Exit, exit_of
from berth._sync import transport
from berth._sync.execution import Execution, started
from berth._sync.link import Link
from berth._sync.runtime import Lock
from berth._sync.scoped import Scoped
from berth._sync.transfer import Content, Source
from berth._wire import Labels, decode
from berth.errors import NotFound, ProcessNotFound, SandboxNotRunning
from berth.proto.process.v1 import process_pb2 as pb


class Process(Scoped):
    """A command that was started. `with` kills it at the end of the block."""

    def __init__(self, link: Link, sandbox: str, info: pb.Process) -> None:
        self._link = link
        self._sandbox = sandbox
        self.info = info
        """The process as it was when it was last fetched."""
        self._writing = Lock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.argv}>"

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def argv(self) -> list[str]:
        return [decode(word) for word in self.info.argv]

    def poll(self) -> Exit | None:
        """How it ended, or None while it runs. A paused sandbox refuses this, and stays paused."""
        request = pb.GetProcessRequest(sandbox=self._sandbox, process_id=self.id)
        self.info = self._link.call(self._link.rpc.processes.GetProcess, request)
        return exit_of(self.info.exit) if self.info.HasField("exit") else None

    def attach(self, offset: int | None = None) -> Execution:
        """Follows its output, during or after its run, from `offset` or the oldest that is kept."""
        request = pb.AttachProcessRequest(sandbox=self._sandbox, process_id=self.id, offset=offset)
        reader = self._link.open(self._link.rpc.processes.AttachProcess, request)
        self.info = started(reader)
        return Execution(self._link, self._sandbox, self, reader, offset)

    def wait(self) -> Exit:
        """Waits for its end, and keeps none of its output. Interrupted, it leaves it running."""
        with self.attach() as execution:
            return execution.wait()

    def write(self, content: str | Content, *, offset: int | None = None) -> bool:
        """Writes to its input. Returns False if it closed that before it had taken everything.

        `offset` says where `content` begins in the input, and bytes that it has are skipped.
        The default is the end, which is right as long as there is one writer at a time.
        """
        source = Source.of(content.encode() if isinstance(content, str) else content)
        with self._writing, closing(source.open()) as chunks:
            for chunk in chunks:
                if offset is None:
                    offset = self._send(pb.WriteInputRequest())
                taken = self._send(pb.WriteInputRequest(offset=offset, data=chunk))
                offset += len(chunk)
                if taken < offset:
                    return False
        return True

    def close_input(self) -> None:
        """On a terminal, this types the end-of-file character."""
        with self._writing:
            self._send(pb.WriteInputRequest(close=True))

    def _send(self, request: pb.WriteInputRequest) -> int:
        link = self._link
        request.sandbox, request.process_id = self._sandbox, self.id

        def only() -> Generator[pb.WriteInputRequest]:
            yield request

        def attempt() -> pb.WriteInputResponse:
            with link.translating():
                method = link.upload_rpc.processes.WriteInput
                return transport.upload(method, only(), link.settings.metadata)

        return (link.retry(attempt)).input_bytes

    def resize(self, rows: int, columns: int) -> None:
        size = pb.TerminalSize(rows=rows, columns=columns)
        request = pb.ResizeTerminalRequest(sandbox=self._sandbox, process_id=self.id, size=size)
        self._link.call(self._link.rpc.processes.ResizeTerminal, request)

    def signal(self, signal: int) -> None:
        """Sends a signal, by its number on Linux, to its process group."""
        request = pb.SignalProcessRequest(sandbox=self._sandbox, process_id=self.id, signal=signal)
        self._link.call(self._link.rpc.processes.SignalProcess, request)

    def kill(self) -> Exit:
        """Ends it and all that it started, and returns once they are gone."""
        request = pb.KillProcessRequest(sandbox=self._sandbox, process_id=self.id)
        self.info = self._link.call(self._link.rpc.processes.KillProcess, request)
        return exit_of(self.info.exit)

    def delete(self) -> None:
        """Kills it, and has the sandbox forget it and its output."""
        request = pb.DeleteProcessRequest(sandbox=self._sandbox, process_id=self.id)
        self._link.call(self._link.rpc.processes.DeleteProcess, request)

    def _discard(self) -> None:
        with suppress(NotFound, ProcessNotFound, SandboxNotRunning):
            self.kill()


class Processes:
    """A sandbox's processes, running and ended. A paused sandbox refuses these calls."""

    def __init__(self, link: Link, sandbox: str) -> None:
        self._link = link
        self._sandbox = sandbox

    def get(self, id: str) -> Process:
        process = self.named(id)
        process.poll()
        return process

    def named(self, id: str) -> Process:
        """A handle that costs no call. Its `info` has only the id."""
        return Process(self._link, self._sandbox, pb.Process(id=id))

    def list(self, *, labels: Labels | None = None) -> Iterator[Process]:
        return self._link.pages(
            self._link.rpc.processes.ListProcesses,
            pb.ListProcessesRequest(sandbox=self._sandbox, labels=labels),
            lambda page: (Process(self._link, self._sandbox, it) for it in page.processes),
        )
