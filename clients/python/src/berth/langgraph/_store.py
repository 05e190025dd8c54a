"""The wrapped saver as blocking calls, so that the logic around it is written once.

An async method runs that logic on a worker thread, which hands the wrapped saver's async calls back
to the caller's event loop. Nothing may hold a run's lock while it calls a store.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, ParamSpec, Protocol, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Store(Protocol):
    """The part of a saver that ties are read from and written to."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None: ...

    def list(
        self, config: RunnableConfig | None, *, filter: dict[str, Any] | None = None
    ) -> Iterable[CheckpointTuple]: ...

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig: ...

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None: ...


class LoopStore:
    """A saver's async methods, for a thread other than that of the loop that this is made on."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        self._loop = asyncio.get_running_loop()

    def wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def blocking(
        self, method: Callable[_P, Coroutine[Any, Any, _T]], *args: _P.args, **kwargs: _P.kwargs
    ) -> Callable[[], _T]:
        """A call of any other of its methods, to be made later."""
        return lambda: self.wait(method(*args, **kwargs))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.wait(self._saver.aget_tuple(config))

    def list(
        self, config: RunnableConfig | None, *, filter: dict[str, Any] | None = None
    ) -> Iterable[CheckpointTuple]:
        async def gather() -> Iterable[CheckpointTuple]:
            return [saved async for saved in self._saver.alist(config, filter=filter)]

        return self.wait(gather())

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.wait(self._saver.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.wait(self._saver.aput_writes(config, writes, task_id, task_path))


async def off_loop(workers: Executor, work: Callable[[], _T]) -> _T:
    """Runs `work` on a worker. A cancellation waits for it, so that it never outlives its run."""
    loop = asyncio.get_running_loop()
    future = loop.run_in_executor(workers, contextvars.copy_context().run, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
