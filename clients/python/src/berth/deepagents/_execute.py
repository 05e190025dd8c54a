"""Running a command for the model. Memory is flat, and an interruption kills the command."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from deepagents.backends.protocol import ExecuteResponse

from berth import BerthError, Execution

END_BYTES = 512 << 10

_ENDINGS = {
    "timed_out": "its timeout passed",
    "killed": "it was killed",
    "out_of_memory": "the sandbox ran out of memory",
    "abandoned": "nobody was reading its output",
}


def collect(execution: Execution) -> ExecuteResponse:
    """Keeps both ends of long output, since a command says last what went wrong."""
    head, tail, total = bytearray(), bytearray(), 0
    with execution:
        for output in execution:
            room = END_BYTES - len(head)
            head += output.data[:room]
            tail += output.data[room:]
            del tail[:-END_BYTES]
            total += len(output.data)
        end = execution.wait()
    if left_out := total - len(head) - len(tail):
        head += f"\n[Cut: {left_out} bytes.]\n".encode()
    text = (head + tail).decode(errors="replace")
    if end.cause in _ENDINGS:
        text += f"\n[The command did not finish: {_ENDINGS[end.cause]}.]"
    return ExecuteResponse(text, end.exit_code, truncated=left_out > 0)


async def in_threads(start: Callable[[], Execution]) -> ExecuteResponse:
    """The threads are its own: long commands would fill the loop's pool, and delay their kills."""
    threads = ThreadPoolExecutor(2, "berth")
    started = threads.submit(start)
    try:
        return await asyncio.wrap_future(threads.submit(lambda: collect(started.result())))
    except asyncio.CancelledError:
        kill = asyncio.wrap_future(threads.submit(lambda: started.result().process.kill()))
        with suppress(BerthError):
            await asyncio.shield(kill)
        raise
    finally:
        threads.shutdown(wait=False)
