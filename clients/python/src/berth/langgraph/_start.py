"""Which workspace goes on from a stored checkpoint. Nothing here calls Berth or changes anything.

A checkpoint's first child keeps its sandbox, and each later child is a branch with a sandbox of its
own. So a sandbox only ever moves along one line of history.
"""

from __future__ import annotations

from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)

from berth.langgraph._store import Store
from berth.langgraph._tie import Thread, Tie, recency
from berth.langgraph._writes import ties_in

FOLLOWS = "berth_follows"
"""Metadata: the outermost graph's checkpoint whose step made this one, in any namespace."""


@dataclass(frozen=True)
class Start:
    """The two ways to go on from a checkpoint."""

    resumed: Tie
    """Keeps what tasks and subgraphs have finished of the next step."""
    replayed: Tie
    """Runs all of the next step again."""


def follows(config: RunnableConfig, metadata: CheckpointMetadata) -> str:
    """The value of `FOLLOWS` for a checkpoint that is put with these."""
    return metadata.get("parents", {}).get("") or get_checkpoint_id(config) or ""


def start_from(store: Store, thread: Thread, saved: CheckpointTuple | None) -> Start:
    own = Tie.of(saved.metadata) if saved else None
    if saved and own:
        outermost = saved.metadata.get("parents", {}).get("")
        step = _made_by_step(store, thread, outermost or saved.checkpoint["id"])
        if not any(_parent_id(it) == saved.checkpoint["id"] for it in step):
            progress = [saved] if outermost else [saved, *step]
            newest = max((tie for it in progress for tie in ties_in(it)), key=recency)
            return Start(resumed=thread.adopt(newest), replayed=thread.adopt(own))
    branch = thread.branch(own)
    return Start(resumed=branch, replayed=branch)


def tie_for_edit(
    store: Store,
    thread: Thread,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
) -> Tie:
    """For a checkpoint that no run made, such as one of `update_state`. It changes no file."""
    if metadata.get("source") == "fork":
        # `as_node="__copy__"` puts the copy beside its original, and does not say which that is.
        for sibling in _made_by_step(store, thread, follows(config, metadata)):
            if (
                _parent_id(sibling) == get_checkpoint_id(config)
                and sibling.checkpoint["channel_versions"] == checkpoint["channel_versions"]
            ):
                return thread.branch(Tie.of(sibling.metadata))
    parent = store.get_tuple(config) if get_checkpoint_id(config) else None
    return start_from(store, thread, parent).resumed


def _made_by_step(store: Store, thread: Thread, checkpoint_id: str) -> list[CheckpointTuple]:
    return list(store.list(thread.config, filter={FOLLOWS: checkpoint_id}))


def _parent_id(saved: CheckpointTuple) -> str | None:
    return get_checkpoint_id(saved.parent_config) if saved.parent_config else None
