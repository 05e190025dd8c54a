# Generated from _async/cleanup.py by `make generate`. Do not edit.
"""Undoing work that its caller will never hear of, or is done with.

An undo is owed from before its request is sent until the caller has the result, or for the length
of a `with` block. It runs at most once: when the caller is interrupted or leaves the block, or else
when the client is closed, since another thread or task could not run it afterwards.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from berth._sync.runtime import Shelter, Work, together
from berth.errors import BerthError, DeadlineExceeded, RateLimited, Unavailable

_log = logging.getLogger("berth")
CLOSED = "this Berth client is closed"


class Cleanup:
    def __init__(self) -> None:
        self._shelter = Shelter()
        self._lock = threading.Lock()
        self._owed: dict[Work, int] = {}
        self._closing = False

    def owe(self, undo: Work, *, stage: int = 0) -> None:
        """A closing client runs the undos of one stage together, and the lowest stage first."""
        with self._lock:
            self._owed[undo] = stage

    def forgive(self, undo: Work) -> bool:
        """Returns whether it was still owed."""
        with self._lock:
            return self._owed.pop(undo, None) is not None

    def settle(self, undo: Work, *, quietly: bool = True) -> None:
        def if_owed() -> None:
            if self.forgive(undo):
                (_quietly(undo) if quietly else undo())

        if undo in self._owed:
            self._shelter.run(if_owed)

    def close(self) -> None:
        with self._lock:
            self._closing = True
        while owed := self._owed.copy():
            first = min(owed.values())
            together([partial(self.settle, undo) for undo in owed if owed[undo] == first])
            self._shelter.join()
        self._shelter.join()

    @contextmanager
    def if_interrupted(self, undo: Work) -> Iterator[None]:
        with self._lock:
            if self._closing:
                raise RuntimeError(CLOSED)
            self._owed[undo] = 0
        try:
            yield
        except BerthError:
            self.forgive(undo)
            raise
        except BaseException:
            self.settle(undo)
            raise
        self.forgive(undo)


def _quietly(undo: Work) -> None:
    """The interruption is what the caller must see, so no error takes its place."""
    try:
        undo()
    except (Unavailable, DeadlineExceeded, RateLimited) as error:
        _log.warning("an interrupted call may have left something behind: %s", error)
    except BerthError as error:
        _log.debug("an interrupted call left nothing to undo: %s", error)
