"""What LangGraph's configs say about the run, graph and task that a call comes from.

Every key here that LangGraph does not document is read in this file alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import ExecutionInfo, Runtime

Position = Mapping[str, str]
"""A checkpoint id for a graph's namespace and for each one around it. The outermost is `""`."""


def runtime_in(config: RunnableConfig) -> Runtime[Any] | None:
    """None unless the call is part of a run. `get_state` and `update_state` are not."""
    runtime = config.get("configurable", {}).get("__pregel_runtime")
    return runtime if isinstance(runtime, Runtime) else None


def is_replay(config: RunnableConfig) -> bool:
    """Whether a task or subgraph is part of a run that began by going back to a checkpoint."""
    return config["configurable"].get("__pregel_replay_state") is not None


def namespace(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))


def position(config: RunnableConfig, checkpoint_id: str) -> Position:
    """Of a checkpoint of the graph that `config` belongs to."""
    return {**config["configurable"].get("checkpoint_map", {}), namespace(config): checkpoint_id}


@dataclass(frozen=True)
class Task:
    """One attempt of one node."""

    id: str
    attempt: int
    checkpoint_id: str
    """The checkpoint that it runs from."""
    position: Position
    lineage: frozenset[str]
    """Its id, and those of the tasks that it runs inside."""

    @classmethod
    def of_node(cls, config: RunnableConfig) -> Task | None:
        """From a node's or a tool's config."""
        info = _execution(config)
        # An error handler has the failed node's `ExecutionInfo`, and its own namespace.
        return cls._at(namespace(config), info, config) if info else None

    @classmethod
    def around_graph(cls, config: RunnableConfig) -> Task | None:
        """The task that a subgraph runs inside, from that subgraph's config."""
        info = _execution(config)
        return cls._at(info.checkpoint_ns, info, config) if info else None

    @classmethod
    def _at(cls, path: str, info: ExecutionInfo, config: RunnableConfig) -> Task:
        # A task's namespace reads `node:task|node:task`.
        lineage = [part.rpartition(":")[2] for part in path.split("|")]
        return cls(
            id=lineage[-1],
            attempt=info.node_attempt if info.task_id == lineage[-1] else 1,
            checkpoint_id=info.checkpoint_id,
            position=config["configurable"].get("checkpoint_map", {}),
            lineage=frozenset(lineage),
        )

    def is_before(self, later: Position) -> bool:
        """Whether its step must have ended for the run to be there."""
        return any(self.position.get(graph, at) < at for graph, at in later.items())


def _execution(config: RunnableConfig) -> ExecutionInfo | None:
    runtime = runtime_in(config)
    return runtime.execution_info if runtime else None
