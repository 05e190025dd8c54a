"""Undoing work that its caller will never hear of.

An undo is owed from before its request is sent until the caller has the result. It runs at most
once: when the caller is interrupted, or else when the client is closed.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from berth._async.runtime import Shelter, Work, together
from berth.errors import BerthError, DeadlineExceeded, RateLimited, Unavailable

_log = logging.getLogger("berth")


class AsyncCleanup:
    def __init__(self) -> None:
        self.shelter = Shelter()
        self._owed: dict[Work, bool] = {}

    def owe(self, undo: Work) -> None:
        self._owed[undo] = True

    def forgive(self, undo: Work) -> None:
        self._owed.pop(undo, False)

    async def settle(self, undo: Work) -> None:
        if self._owed.pop(undo, False):
            await self.shelter.run(partial(_quietly, undo))

    async def settle_all(self) -> None:
        if self._owed:
            await together([partial(self.settle, undo) for undo in self._owed.copy()])
        await self.shelter.join()

    @asynccontextmanager
    async def if_interrupted(self, undo: Work) -> AsyncIterator[None]:
        self.owe(undo)
        try:
            yield
        except BerthError:
            raise
        except BaseException:
            await self.settle(undo)
            raise
        finally:
            self.forgive(undo)


async def _quietly(undo: Work) -> None:
    """The interruption is what the caller must see, so no error takes its place."""
    try:
        await undo()
    except (Unavailable, DeadlineExceeded, RateLimited) as error:
        _log.warning("an interrupted call may have left something behind: %s", error)
    except BerthError as error:
        _log.debug("an interrupted call left nothing to undo: %s", error)
