# Generated from _async/effects.py by `make generate`. Do not edit.
"""The ledger of actions that are sent at most once."""

from collections.abc import Iterator
from typing import Literal

from berth._sync.collection import Collection
from berth._sync.workspace import Named, name_of
from berth._wire import number
from berth.proto.policy.v1 import effect_pb2 as pb

EffectState = Literal[
    "pending", "granted", "denied", "sending", "answered", "unknown", "done", "not_done"
]


class Effects(Collection):
    def get(self, name: str) -> pb.Effect:
        return self._call(self._rpc.effects.GetEffect, pb.GetEffectRequest(name=name))

    def list(
        self, *, volume: Named | None = None, state: EffectState | None = None
    ) -> Iterator[pb.Effect]:
        request = pb.ListEffectsRequest(
            volume=name_of(volume), state=number(pb.Effect.State, "state", state)
        )
        return self._link.pages(self._rpc.effects.ListEffects, request, lambda page: page.effects)

    def grant(self, name: str) -> pb.Effect:
        """Approves a pending action, which is sent when it is next asked for."""
        request = pb.DecideEffectRequest(name=name, grant=True)
        return self._call(self._rpc.effects.DecideEffect, request)

    def deny(self, name: str) -> pb.Effect:
        request = pb.DecideEffectRequest(name=name, grant=False)
        return self._call(self._rpc.effects.DecideEffect, request)

    def settle(self, name: str, *, done: bool) -> pb.Effect:
        """Says whether an action whose outcome is unknown happened."""
        request = pb.SettleEffectRequest(name=name, done=done)
        return self._call(self._rpc.effects.SettleEffect, request)
