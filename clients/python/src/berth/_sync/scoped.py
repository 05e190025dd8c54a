# Generated from _async/scoped.py by `make generate`. Do not edit.
"""What a `with` block does on a handle."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from berth._sync.link import Link


class Scoped(ABC):
    """Is discarded at the end of the block, or when its client is closed if that comes first."""

    _link: Link
    _stage: ClassVar[int] = 0

    @abstractmethod
    def _discard(self) -> None:
        """Succeeds if it is gone already."""

    def __enter__(self) -> Self:
        self._link.cleanup.owe(self._discard, stage=self._stage)
        return self

    def __exit__(self, *_: object) -> None:
        self._link.cleanup.settle(self._discard, quietly=False)
