"""Where a task that is retried goes back to."""

from __future__ import annotations

from berth.langgraph._task import Task
from berth.langgraph._tie import Tie


class Attempts:
    def __init__(self) -> None:
        self._retried: dict[str, int] = {}
        self._began: dict[str, Tie] = {}
        """The tip as each task found it, until a task outside it uses the sandbox."""

    def is_retry(self, task: Task) -> bool:
        """True once for each attempt after the first."""
        if task.attempt <= self._retried.get(task.id, 1):
            return False
        self._retried[task.id] = task.attempt
        return True

    def beginning(self, task: Task, tip: Tie) -> Tie:
        """The oldest tip to which the task can go back without undoing another's work."""
        return self._began.setdefault(task.id, tip)

    def used_by(self, task: Task) -> None:
        self._began = {it: self._began[it] for it in task.lineage if it in self._began}
