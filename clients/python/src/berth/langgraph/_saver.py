"""The checkpointer that LangGraph calls. Each method hands its work on, sync or async."""

from __future__ import annotations

import builtins
import copy
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.config import get_config

from berth import AsyncBerth, AsyncSandbox, Berth, Sandbox
from berth._wire import invalid
from berth.langgraph._collector import Collector
from berth.langgraph._coordinator import Coordinator
from berth.langgraph._recipe import Recipe, SandboxSettings
from berth.langgraph._store import LoopStore, off_loop
from berth.langgraph._task import runtime_in
from berth.langgraph._writes import Writes, without_ties

_T = TypeVar("_T")

_WORKERS = 64
"""Calls of async graphs that one saver works on at once. More wait."""
_OPTIONAL = frozenset(
    prefix + name
    for name in ("copy_thread", "delete_for_runs", "get_transcript", "prune")
    for prefix in ("", "a")
)


class BerthSaver(BaseCheckpointSaver[Any]):
    """Wraps a checkpointer, and ties each checkpoint to a snapshot of its thread's sandbox.

    A thread starts from `image`, with `settings`, or from a fork of `snapshot`. Nodes get the
    sandbox from `sandbox()`, or, given an `async_berth` of the same tenant, from `asandbox()`.

    `memory` puts processes in each snapshot too. `durable` stores a checkpoint only once its
    snapshot is in the object store. Savers of one tenant that keep their checkpoints apart need
    different values of `app`, or deleting a thread frees that of the same id in the other.
    """

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        berth: Berth,
        *,
        image: str | None = None,
        snapshot: str | None = None,
        async_berth: AsyncBerth | None = None,
        app: str = "default",
        memory: bool = False,
        durable: bool = False,
        **settings: Unpack[SandboxSettings],
    ) -> None:
        if not isinstance(berth, Berth):
            raise invalid("berth", "must be a Berth, also for an async graph: see `async_berth`")
        super().__init__(serde=saver.serde)
        self.saver = saver
        self._async_berth = async_berth
        recipe = Recipe(image, snapshot, settings, memory=memory, durable=durable)
        self._coordinator = Coordinator(berth, recipe, app)
        # The loop's own pool may be full of sync nodes that wait for these.
        self._workers = ThreadPoolExecutor(_WORKERS, thread_name_prefix="berth-saver")

        lacking = frozenset(name for name in _OPTIONAL if not _has(saver, name))
        self.__class__ = _without(type(self), lacking)
        has_copies = not lacking >= {"copy_thread", "acopy_thread"}
        self._collector = partial(Collector, berth, app=app, has_copies=has_copies)

    def sandbox(self, config: RunnableConfig | None = None, *, read_only: bool = False) -> Sandbox:
        """The sandbox, for the node or tool that calls this. Ask again in each: keep no handle.

        It is running, and as the steps before this one left it. A node that is `read_only` promises
        to change no file, and so needs no snapshot.
        """
        return self._coordinator.sandbox(config or _ambient(), writing=not read_only)

    async def asandbox(
        self, config: RunnableConfig | None = None, *, read_only: bool = False
    ) -> AsyncSandbox:
        """`sandbox`, for an async node or tool."""
        if self._async_berth is None:
            raise invalid("async_berth", "give BerthSaver an AsyncBerth to use asandbox()")
        sandbox = await off_loop(self._workers, partial(self.sandbox, config, read_only=read_only))
        return AsyncSandbox(self._async_berth, sandbox.info)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = self.saver.get_tuple(config)
        self._coordinator.loaded(self.saver, config, saved)
        return saved and without_ties(saved)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = await self.saver.aget_tuple(config)
        if runtime_in(config):
            await self._off_loop(lambda store: self._coordinator.loaded(store, config, saved))
        return saved and without_ties(saved)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for saved in self.saver.list(config, filter=filter, before=before, limit=limit):
            yield without_ties(saved)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for saved in self.saver.alist(config, filter=filter, before=before, limit=limit):
            yield without_ties(saved)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._coordinator.put(self.saver, config, checkpoint, metadata, new_versions)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._off_loop(
            lambda store: self._coordinator.put(store, config, checkpoint, metadata, new_versions)
        )

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._coordinator.put_writes(self.saver, Writes(config, [*writes], task_id, task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        reported = Writes(config, [*writes], task_id, task_path)
        await self._off_loop(lambda store: self._coordinator.put_writes(store, reported))

    def delete_thread(self, thread_id: str) -> None:
        """Deletes its checkpoints, and then its sandboxes, volumes and snapshots."""
        delete = partial(self.saver.delete_thread, thread_id)
        self._collector(self.saver).threads([thread_id], delete, whole=True)

    async def adelete_thread(self, thread_id: str) -> None:
        def work(store: LoopStore) -> None:
            delete = store.blocking(self.saver.adelete_thread, thread_id)
            self._collector(store).threads([thread_id], delete, whole=True)

        await self._off_loop(work)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Prunes, and then frees the snapshots and branches that no checkpoint names."""
        delete = partial(self.saver.prune, thread_ids, strategy=strategy)
        self._collector(self.saver).threads(thread_ids, delete, whole=strategy == "delete")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        def work(store: LoopStore) -> None:
            delete = store.blocking(self.saver.aprune, thread_ids, strategy=strategy)
            self._collector(store).threads(thread_ids, delete, whole=strategy == "delete")

        await self._off_loop(work)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._collector(self.saver).runs(run_ids, partial(self.saver.delete_for_runs, run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        def work(store: LoopStore) -> None:
            delete = store.blocking(self.saver.adelete_for_runs, run_ids)
            self._collector(store).runs(run_ids, delete)

        await self._off_loop(work)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The copy shares its source's snapshots, and forks a sandbox when it first needs one."""
        self.saver.copy_thread(source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self.saver.acopy_thread(source_thread_id, target_thread_id)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return self.saver.get_transcript(config=config, ref=ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await self.saver.aget_transcript(config=config, ref=ref)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self.saver.get_delta_channel_history(config=config, channels=channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self.saver.aget_delta_channel_history(config=config, channels=channels)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    @property
    def config_specs(self) -> builtins.list[Any]:
        return self.saver.config_specs

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """The clone shares this saver's runs, since nodes go on asking this one."""
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        clone.serde = clone.saver.serde
        return clone

    async def _off_loop(self, work: Callable[[LoopStore], _T]) -> _T:
        return await off_loop(self._workers, partial(work, LoopStore(self.saver)))


def _ambient() -> RunnableConfig:
    try:
        return get_config()
    except RuntimeError:
        return {}


def _has(saver: BaseCheckpointSaver[Any], method: str) -> bool:
    return getattr(type(saver), method) is not getattr(BaseCheckpointSaver, method)


def _without(saver: type[_T], methods: frozenset[str]) -> type[_T]:
    """LangGraph's tools tell which optional methods a saver has by which its class overrides."""
    inherited = {name: getattr(BaseCheckpointSaver, name) for name in methods}
    return type(saver.__name__, (saver,), {**inherited, "__module__": saver.__module__})
