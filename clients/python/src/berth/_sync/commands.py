# Generated from _async/commands.py by `make generate`. Do not edit.
"""Starting commands. A plain exec is one call, on the caller's own thread or task."""

from contextlib import suppress

from berth._results import ExecResult
from berth._sync import runtime
from berth._sync.execution import Execution, started
from berth._sync.link import Link
from berth._sync.process import Process
from berth._sync.transfer import Content
from berth.errors import BerthError, ProcessNotReady
from berth.proto.process.v1 import process_pb2 as pb


def stream(link: Link, request: pb.ExecRequest) -> Execution:
    def undo() -> None:
        # A repeat attaches to the same process, and so tells its id.
        reader = link.open(link.rpc.processes.Exec, request)
        process = Process(link, request.sandbox, started(reader))
        reader.cancel()
        process.kill()

    with link.cleanup.if_interrupted(undo):
        reader = link.open(link.rpc.processes.Exec, request)
        process = Process(link, request.sandbox, started(reader))
        link.cleanup.owe(process.kill)
        return Execution(link, request.sandbox, process, reader, 0, process.kill)


def spawn(link: Link, request: pb.StartProcessRequest) -> Process:
    def handle(info: pb.Process) -> Process:
        return Process(link, request.sandbox, info)

    method = link.rpc.processes.StartProcess
    return handle(link.make(method, request, lambda info: handle(info).kill()))


def run(link: Link, request: pb.ExecRequest, input: str | Content | None) -> ExecResult:
    with stream(link, request) as execution:
        return execution.result() if input is None else _communicate(execution, input)


def _communicate(execution: Execution, input: str | Content) -> ExecResult:
    """Writes while it reads, since a process whose output is not read may stop reading too."""
    process = execution.process
    failures: list[Exception] = []

    def feed() -> None:
        try:
            # A process may end without reading all its input.
            with suppress(ProcessNotReady):
                if process.write(input, offset=0):
                    process.close_input()
        except Exception as error:
            # Closing the input would pass a part of it off as the whole.
            failures.append(error)
            with suppress(BerthError, RuntimeError):
                process.kill()

    stop = runtime.start(feed)
    try:
        result = execution.result()
    finally:
        stop()
    if failures:
        raise failures[0]
    return result
