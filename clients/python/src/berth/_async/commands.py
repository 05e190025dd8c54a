"""Starting commands. A plain exec is one call, on the caller's own thread or task."""

from contextlib import suppress

from berth._async import runtime
from berth._async.execution import AsyncExecution, started
from berth._async.link import AsyncLink
from berth._async.process import AsyncProcess
from berth._async.transfer import Content
from berth._results import ExecResult
from berth.errors import BerthError, ProcessNotReady
from berth.proto.process.v1 import process_pb2 as pb


async def stream(link: AsyncLink, request: pb.ExecRequest) -> AsyncExecution:
    async def undo() -> None:
        # A repeat attaches to the same process, and so tells its id.
        reader = await link.open(link.rpc.processes.Exec, request)
        process = AsyncProcess(link, request.sandbox, await started(reader))
        reader.cancel()
        await process.kill()

    async with link.cleanup.if_interrupted(undo):
        reader = await link.open(link.rpc.processes.Exec, request)
        process = AsyncProcess(link, request.sandbox, await started(reader))
        link.cleanup.owe(process.kill)
        return AsyncExecution(link, request.sandbox, process, reader, 0, process.kill)


async def spawn(link: AsyncLink, request: pb.StartProcessRequest) -> AsyncProcess:
    def handle(info: pb.Process) -> AsyncProcess:
        return AsyncProcess(link, request.sandbox, info)

    method = link.rpc.processes.StartProcess
    return handle(await link.make(method, request, lambda info: handle(info).kill()))


async def run(link: AsyncLink, request: pb.ExecRequest, input: str | Content | None) -> ExecResult:
    async with await stream(link, request) as execution:
        return await (execution.result() if input is None else _communicate(execution, input))


async def _communicate(execution: AsyncExecution, input: str | Content) -> ExecResult:
    """Writes while it reads, since a process whose output is not read may stop reading too."""
    process = execution.process
    failures: list[Exception] = []

    async def feed() -> None:
        try:
            # A process may end without reading all its input.
            with suppress(ProcessNotReady):
                if await process.write(input, offset=0):
                    await process.close_input()
        except Exception as error:
            # Closing the input would pass a part of it off as the whole.
            failures.append(error)
            with suppress(BerthError, RuntimeError):
                await process.kill()

    stop = runtime.start(feed)
    try:
        result = await execution.result()
    finally:
        stop()
    if failures:
        raise failures[0]
    return result
