# Generated from _async/collection.py by `make generate`. Do not edit.
"""What the client's collections, such as `berth.sandboxes`, are built on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from berth._sync.stubs import Stubs

if TYPE_CHECKING:
    from berth._sync.client import Berth


class Collection:
    def __init__(self, berth: Berth) -> None:
        self._berth = berth
        self._link = berth._link
        self._call = self._link.call

    @property
    def _rpc(self) -> Stubs:
        return self._link.rpc
