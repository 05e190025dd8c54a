"""Finds the run that a call belongs to.

LangGraph tells a saver neither that a run begins nor that it ends. A run begins when its outermost
graph loads a checkpoint. All its calls then have the same `RunControl`, which cannot be weakly
referenced, so the run's state lives for as long as the stream writer that was made for it.
"""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.types import StreamWriter

from berth.langgraph._run import Run
from berth.langgraph._task import runtime_in


class Runs:
    """The runs that are in progress on one saver."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owned: WeakKeyDictionary[StreamWriter, Run] = WeakKeyDictionary()
        self._found: WeakValueDictionary[tuple[int, str], Run] = WeakValueDictionary()

    def begins(self, config: RunnableConfig) -> bool:
        """Whether a checkpoint is loaded with `config` in order to begin a run."""
        runtime = runtime_in(config)
        if runtime is None or runtime.execution_info is not None:
            return False
        with self._lock:
            return runtime.stream_writer not in self._owned

    def add(self, config: RunnableConfig, run: Run) -> None:
        if runtime := runtime_in(config):
            with self._lock:
                self._owned[runtime.stream_writer] = run
                self._found[id(runtime.control), run.thread.id] = run

    def find(self, config: RunnableConfig) -> Run | None:
        if (runtime := runtime_in(config)) is None:
            return None
        thread_id = str(config["configurable"].get("thread_id"))
        with self._lock:
            return self._found.get((id(runtime.control), thread_id))
