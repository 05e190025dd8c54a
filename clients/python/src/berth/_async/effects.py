"""The ledger of actions that are sent at most once."""

from collections.abc import AsyncIterator
from typing import Literal

from berth._async.collection import AsyncCollection
from berth._async.workspace import Named, name_of
from berth._wire import number
from berth.proto.policy.v1 import effect_pb2 as pb

EffectState = Literal[
    "pending", "granted", "denied", "sending", "answered", "unknown", "done", "not_done"
]


class AsyncEffects(AsyncCollection):
    async def get(self, name: str) -> pb.Effect:
        return await self._call(self._rpc.effects.GetEffect, pb.GetEffectRequest(name=name))

    def list(
        self, *, volume: Named | None = None, state: EffectState | None = None
    ) -> AsyncIterator[pb.Effect]:
        request = pb.ListEffectsRequest(
            volume=name_of(volume), state=number(pb.Effect.State, "state", state)
        )
        return self._link.pages(self._rpc.effects.ListEffects, request, lambda page: page.effects)

    async def grant(self, name: str) -> pb.Effect:
        """Approves a pending action, which is sent when it is next asked for."""
        request = pb.DecideEffectRequest(name=name, grant=True)
        return await self._call(self._rpc.effects.DecideEffect, request)

    async def deny(self, name: str) -> pb.Effect:
        request = pb.DecideEffectRequest(name=name, grant=False)
        return await self._call(self._rpc.effects.DecideEffect, request)

    async def settle(self, name: str, *, done: bool) -> pb.Effect:
        """Says whether an action whose outcome is unknown happened."""
        request = pb.SettleEffectRequest(name=name, done=done)
        return await self._call(self._rpc.effects.SettleEffect, request)
