"""The order of a saver's calls to Berth and to the store, written once for sync and async graphs.

A snapshot is taken before anything that names it is stored, so a crash between the two leaves only
a snapshot too many.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from berth import Berth, Sandbox
from berth.langgraph._recipe import Recipe
from berth.langgraph._run import Run
from berth.langgraph._runs import Runs
from berth.langgraph._start import FOLLOWS, follows, start_from, tie_for_edit
from berth.langgraph._store import Store
from berth.langgraph._task import Task, is_replay, namespace, position
from berth.langgraph._tie import Thread, Tie
from berth.langgraph._workspace import Workspace
from berth.langgraph._writes import Writes


class Coordinator:
    def __init__(self, berth: Berth, recipe: Recipe, app: str) -> None:
        self._berth = berth
        self._recipe = recipe
        self._app = app
        self._runs = Runs()

    def sandbox(self, config: RunnableConfig, *, writing: bool) -> Sandbox:
        run, task = self._runs.find(config), Task.of_node(config)
        if run is None or task is None:
            raise RuntimeError(
                "only a node of a graph that has this BerthSaver as its checkpointer can ask it for"
                " the sandbox. Elsewhere, Tie.of(state.metadata) names the sandbox and its snapshot"
            )
        return run.enter(task, writing=writing, replay=is_replay(config))

    def loaded(self, store: Store, config: RunnableConfig, saved: CheckpointTuple | None) -> None:
        """Notes where a run or a subgraph starts. Nothing is restored or forked for that alone."""
        if self._runs.begins(config):
            self._runs.add(config, self._new_run(store, config, saved))
            return
        run, task, graph = self._runs.find(config), Task.around_graph(config), namespace(config)
        if run and task and graph:
            around = {other: at for other, at in task.position.items() if other != graph}
            run.descend(task, around, starts_over=saved is None, replay=is_replay(config))
            if get_checkpoint_id(config):
                run.go_to(start_from(store, run.thread, saved))

    def put(
        self,
        store: Store,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        def put_with(tie: Tie) -> RunnableConfig:
            tied = {**metadata, **tie.as_metadata(), FOLLOWS: follows(config, metadata)}
            return store.put(config, checkpoint, cast(CheckpointMetadata, tied), new_versions)

        run = self._runs.find(config)
        if run is None:
            return put_with(tie_for_edit(store, self._thread(config), config, checkpoint, metadata))

        graph = namespace(config)
        replay = is_replay(config) if graph else metadata.get("source") in ("fork", "input")
        tie, due = run.reach(position(config, checkpoint["id"]), graph, replay=replay)
        _store_writes(store, run, due)
        stored = put_with(tie)
        if not graph:
            run.stored_checkpoint(checkpoint["id"], tie)
        return stored

    def put_writes(self, store: Store, writes: Writes) -> None:
        run = self._runs.find(writes.config)
        _store_writes(store, run, run.report(writes) if run else [writes])

    def _new_run(self, store: Store, config: RunnableConfig, saved: CheckpointTuple | None) -> Run:
        thread = self._thread(config)
        start = start_from(store, thread, saved)
        if not get_checkpoint_id(config):
            # Only a run that names its checkpoint can be a replay.
            start = replace(start, replayed=start.resumed)
        pending = (saved.pending_writes or []) if saved else []
        halted = any(channel in (ERROR, INTERRUPT) for _, channel, _ in pending)
        return Run(thread, Workspace(self._berth, self._recipe, thread), start, halted=halted)

    def _thread(self, config: RunnableConfig) -> Thread:
        return Thread(self._app, config["configurable"]["thread_id"])


def _store_writes(store: Store, run: Run | None, due: Iterable[Writes]) -> None:
    for writes in due:
        store.put_writes(writes.config, writes.values, writes.task_id, writes.task_path)
        if run:
            run.stored_writes(writes)
