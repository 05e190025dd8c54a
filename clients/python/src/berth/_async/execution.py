"""Following a process. Output goes by offset, so a break neither loses nor repeats a byte."""

from __future__ import annotations

import codecs
import io
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Self

from berth._async.link import STEADY, AsyncLink
from berth._async.reader import AsyncReader
from berth._async.runtime import Work
from berth._results import ExecResult, Exit, Output, exit_of
from berth.errors import (
    BerthError,
    Internal,
    LimitExceeded,
    OutputExpired,
    SandboxPaused,
    Unavailable,
)
from berth.proto.process.v1 import process_pb2 as pb

if TYPE_CHECKING:
    from berth._async.process import AsyncProcess

COLLECTED_BYTES = 256 << 20


async def started(reader: AsyncReader[pb.ProcessEvent]) -> pb.Process:
    event = await reader.read()
    if event is None or not event.HasField("started"):
        reader.cancel()
        raise Internal("the events did not begin with the process")
    return event.started


class AsyncExecution:
    """A process's output, piece by piece, until it ends. Close it, or use `with`.

    Closing one from `Sandbox.stream` kills the process if it still runs. Closing one from
    `Process.attach` only stops following it.
    """

    def __init__(
        self,
        link: AsyncLink,
        sandbox: str,
        process: AsyncProcess,
        reader: AsyncReader[pb.ProcessEvent],
        offset: int | None,
        kill: Work | None = None,
    ) -> None:
        self.process = process
        self.offset = offset
        """The next byte of output, from which another `attach` can go on."""
        self.exit: Exit | None = None
        """How it ended, once all its output has been read."""
        self._link = link
        self._sandbox = sandbox
        self._reader = reader
        self._kill = kill
        self._closed = False
        self._attached = time.monotonic()
        self._patience = link.patience()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        try:
            while self.exit is None:
                event = await self._read()
                if event.HasField("exit"):
                    self.exit = exit_of(event.exit)
                    self._let_go()
                elif event.HasField("output") and (output := self._unseen(event.output)):
                    return output
        except (SandboxPaused, Unavailable):
            # A kill would wake the sandbox, or fail as the reads have.
            self._let_go()
            raise
        except BaseException:
            await self.aclose()
            raise
        raise StopAsyncIteration

    async def _read(self) -> pb.ProcessEvent:
        while not self._closed:
            try:
                if (event := await self._reader.read()) is not None:
                    return event
                raise Unavailable("the events ended before the process did")
            except BerthError as error:
                if self._closed:
                    break
                if time.monotonic() - self._attached > STEADY:
                    self._patience.reset()
                await self._link.pause(self._patience, error)
            if not self._closed:
                request = pb.AttachProcessRequest(
                    sandbox=self._sandbox, process_id=self.process.id, offset=self.offset
                )
                self._reader = await self._link.open(
                    self._link.rpc.processes.AttachProcess, request
                )
                self._attached = time.monotonic()
        self._reader.cancel()
        raise ValueError("this execution is closed: attach to its process again")

    def _unseen(self, output: pb.Output) -> Output | None:
        """The part of `output` that has not been given out yet."""
        offset = output.offset if self.offset is None else self.offset
        if output.offset > offset:
            message = f"the output from offset {offset} to {output.offset} is lost"
            raise OutputExpired(message, {"output_start": str(output.offset)})
        if not (data := output.data[offset - output.offset :]):
            return None
        self.offset = offset + len(data)
        self._patience.reset()
        return Output("stderr" if output.stream == output.STREAM_STDERR else "stdout", offset, data)

    async def iter_text(self) -> AsyncIterator[str]:
        """Both streams as UTF-8, as they come. No character is split between two pieces."""
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        async for output in self:
            if text := decoders[output.stream].decode(output.data):
                yield text
        if rest := "".join(each.decode(b"", final=True) for each in decoders.values()):
            yield rest

    async def wait(self) -> Exit:
        """Waits for the end, and drops the rest of the output."""
        while self.exit is None:
            await anext(self, None)
        return self.exit

    async def result(self) -> ExecResult:
        """Waits for the end, and collects up to 256 MiB of output on the way."""
        stdout, stderr = io.BytesIO(), io.BytesIO()
        async for output in self:
            (stdout if output.stream == "stdout" else stderr).write(output.data)
            if stdout.tell() + stderr.tell() > COLLECTED_BYTES:
                raise LimitExceeded("there is too much output to collect: iterate over `stream()`")
        end = await self.wait()
        return ExecResult(
            end.exit_code, end.cause, end.signal, stdout.getvalue(), stderr.getvalue()
        )

    def _let_go(self) -> None:
        self._closed = True
        self._reader.cancel()
        if self._kill:
            self._link.cleanup.forgive(self._kill)

    async def aclose(self) -> None:
        self._closed = True
        self._reader.cancel()
        if self._kill:
            await self._link.cleanup.settle(self._kill)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
