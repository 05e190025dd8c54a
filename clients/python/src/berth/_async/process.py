"""Steering a process.

Input goes by offset: each piece is sent until it is acknowledged, and the sandbox skips the bytes
that it has, so a broken connection neither loses nor repeats one.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from berth._async import transport
from berth._async.execution import AsyncExecution, started
from berth._async.link import AsyncLink
from berth._async.runtime import Lock
from berth._async.scoped import AsyncScoped
from berth._async.transfer import AsyncSource, Content
from berth._results import Exit, exit_of
from berth._wire import Labels, decode
from berth.errors import NotFound, ProcessNotFound, SandboxNotRunning
from berth.proto.process.v1 import process_pb2 as pb


class AsyncProcess(AsyncScoped):
    """A command that was started. `with` kills it at the end of the block."""

    def __init__(self, link: AsyncLink, sandbox: str, info: pb.Process) -> None:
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

    async def poll(self) -> Exit | None:
        """How it ended, or None while it runs. A paused sandbox refuses this, and stays paused."""
        request = pb.GetProcessRequest(sandbox=self._sandbox, process_id=self.id)
        self.info = await self._link.call(self._link.rpc.processes.GetProcess, request)
        return exit_of(self.info.exit) if self.info.HasField("exit") else None

    async def attach(self, offset: int | None = None) -> AsyncExecution:
        """Follows its output, during or after its run, from `offset` or the oldest that is kept."""
        request = pb.AttachProcessRequest(sandbox=self._sandbox, process_id=self.id, offset=offset)
        reader = await self._link.open(self._link.rpc.processes.AttachProcess, request)
        self.info = await started(reader)
        return AsyncExecution(self._link, self._sandbox, self, reader, offset)

    async def wait(self) -> Exit:
        """Waits for its end, and keeps none of its output. Interrupted, it leaves it running."""
        async with await self.attach() as execution:
            return await execution.wait()

    async def write(self, content: str | Content, *, offset: int | None = None) -> bool:
        """Writes to its input. Returns False if it closed that before it had taken everything.

        `offset` says where `content` begins in the input, and bytes that it has are skipped.
        The default is the end, which is right as long as there is one writer at a time.
        """
        source = AsyncSource.of(content.encode() if isinstance(content, str) else content)
        async with self._writing, aclosing(source.open()) as chunks:
            async for chunk in chunks:
                if offset is None:
                    offset = await self._send(pb.WriteInputRequest())
                taken = await self._send(pb.WriteInputRequest(offset=offset, data=chunk))
                offset += len(chunk)
                if taken < offset:
                    return False
        return True

    async def close_input(self) -> None:
        """On a terminal, this types the end-of-file character."""
        async with self._writing:
            await self._send(pb.WriteInputRequest(close=True))

    async def _send(self, request: pb.WriteInputRequest) -> int:
        link = self._link
        request.sandbox, request.process_id = self._sandbox, self.id

        async def only() -> AsyncGenerator[pb.WriteInputRequest]:
            yield request

        async def attempt() -> pb.WriteInputResponse:
            with link.translating():
                method = link.upload_rpc.processes.WriteInput
                return await transport.upload(method, only(), link.settings.metadata)

        return (await link.retry(attempt)).input_bytes

    async def resize(self, rows: int, columns: int) -> None:
        size = pb.TerminalSize(rows=rows, columns=columns)
        request = pb.ResizeTerminalRequest(sandbox=self._sandbox, process_id=self.id, size=size)
        await self._link.call(self._link.rpc.processes.ResizeTerminal, request)

    async def signal(self, signal: int) -> None:
        """Sends a signal, by its number on Linux, to its process group."""
        request = pb.SignalProcessRequest(sandbox=self._sandbox, process_id=self.id, signal=signal)
        await self._link.call(self._link.rpc.processes.SignalProcess, request)

    async def kill(self) -> Exit:
        """Ends it and all that it started, and returns once they are gone."""
        request = pb.KillProcessRequest(sandbox=self._sandbox, process_id=self.id)
        self.info = await self._link.call(self._link.rpc.processes.KillProcess, request)
        return exit_of(self.info.exit)

    async def delete(self) -> None:
        """Kills it, and has the sandbox forget it and its output."""
        request = pb.DeleteProcessRequest(sandbox=self._sandbox, process_id=self.id)
        await self._link.call(self._link.rpc.processes.DeleteProcess, request)

    async def _discard(self) -> None:
        with suppress(NotFound, ProcessNotFound, SandboxNotRunning):
            await self.kill()


class AsyncProcesses:
    """A sandbox's processes, running and ended. A paused sandbox refuses these calls."""

    def __init__(self, link: AsyncLink, sandbox: str) -> None:
        self._link = link
        self._sandbox = sandbox

    async def get(self, id: str) -> AsyncProcess:
        process = self.named(id)
        await process.poll()
        return process

    def named(self, id: str) -> AsyncProcess:
        """A handle that costs no call. Its `info` has only the id."""
        return AsyncProcess(self._link, self._sandbox, pb.Process(id=id))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[AsyncProcess]:
        return self._link.pages(
            self._link.rpc.processes.ListProcesses,
            pb.ListProcessesRequest(sandbox=self._sandbox, labels=labels),
            lambda page: (AsyncProcess(self._link, self._sandbox, it) for it in page.processes),
        )
