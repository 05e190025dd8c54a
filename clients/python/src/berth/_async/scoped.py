"""What a `with` block does on a handle."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from berth._async.link import AsyncLink


class AsyncScoped(ABC):
    """Is discarded at the end of the block, or when its client is closed if that comes first."""

    _link: AsyncLink
    _stage: ClassVar[int] = 0

    @abstractmethod
    async def _discard(self) -> None:
        """Succeeds if it is gone already."""

    async def __aenter__(self) -> Self:
        self._link.cleanup.owe(self._discard, stage=self._stage)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._link.cleanup.settle(self._discard, quietly=False)
