"""Berth's sandboxes, whose workspaces survive, fork and merge.

`Berth` blocks, and `AsyncBerth` is the same API for asyncio. `berth.errors` has the exceptions, and
`berth.types` the API's messages that calls take and give.
"""

from berth import errors, types
from berth._async.client import AsyncBerth
from berth._async.execution import AsyncExecution
from berth._async.manifests import AsyncReplay
from berth._async.path import AsyncPath
from berth._async.port import AsyncConnection
from berth._async.process import AsyncProcess
from berth._async.sandbox import AsyncForks, AsyncSandbox, SandboxState
from berth._async.sessions import AsyncSession
from berth._async.snapshots import AsyncSnapshot
from berth._async.volumes import AsyncVolume
from berth._async.watch import AsyncWatch
from berth._options import CommandOptions, ForkOptions
from berth._results import (
    Change,
    ExecResult,
    Exit,
    FileEvent,
    FileInfo,
    Finding,
    LintReport,
    MergeConflictInfo,
    MergeResult,
    Output,
)
from berth._sync.client import Berth
from berth._sync.execution import Execution
from berth._sync.manifests import Replay
from berth._sync.path import Path
from berth._sync.port import Connection
from berth._sync.process import Process
from berth._sync.sandbox import Forks, Sandbox
from berth._sync.sessions import Session
from berth._sync.snapshots import Snapshot
from berth._sync.volumes import Volume
from berth._sync.watch import Watch
from berth.errors import BerthError

__all__ = [
    "AsyncBerth",
    "AsyncConnection",
    "AsyncExecution",
    "AsyncForks",
    "AsyncPath",
    "AsyncProcess",
    "AsyncReplay",
    "AsyncSandbox",
    "AsyncSession",
    "AsyncSnapshot",
    "AsyncVolume",
    "AsyncWatch",
    "Berth",
    "BerthError",
    "Change",
    "CommandOptions",
    "Connection",
    "ExecResult",
    "Execution",
    "Exit",
    "FileEvent",
    "FileInfo",
    "Finding",
    "ForkOptions",
    "Forks",
    "LintReport",
    "MergeConflictInfo",
    "MergeResult",
    "Output",
    "Path",
    "Process",
    "Replay",
    "Sandbox",
    "SandboxState",
    "Session",
    "Snapshot",
    "Volume",
    "Watch",
    "errors",
    "types",
]
