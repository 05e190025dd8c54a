"""What the client's collections, such as `berth.sandboxes`, are built on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from berth._async.stubs import AsyncStubs

if TYPE_CHECKING:
    from berth._async.client import AsyncBerth


class AsyncCollection:
    def __init__(self, berth: AsyncBerth) -> None:
        self._berth = berth
        self._link = berth._link
        self._call = self._link.call

    @property
    def _rpc(self) -> AsyncStubs:
        return self._link.rpc
