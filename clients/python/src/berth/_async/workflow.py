"""Workflows, under which each action, fork, restore and merge must leave a safe way to finish."""

import os

from berth import _wire
from berth._async.link import AsyncLink
from berth.proto.policy.v1 import workflow_pb2 as pb


class AsyncWorkflow:
    """The workflow that a sandbox shares with all that are related to it."""

    def __init__(self, link: AsyncLink, sandbox: str) -> None:
        self._link = link
        self._sandbox = sandbox

    async def register(self, document: str | bytes | os.PathLike[str]) -> pb.Workflow:
        """Starts the workflow that some YAML or JSON, or a local `Path` with some, describes."""
        request = pb.RegisterWorkflowRequest(
            sandbox=self._sandbox, document=_wire.document(document)
        )
        return await self._link.call(self._link.rpc.workflows.RegisterWorkflow, request)

    async def get(self) -> pb.Workflow:
        request = pb.GetWorkflowRequest(sandbox=self._sandbox)
        return await self._link.call(self._link.rpc.workflows.GetWorkflow, request)

    async def settle(self, *, done: bool) -> pb.Workflow:
        """Says whether the edit that holds it up was made."""
        request = pb.SettleWorkflowRequest(sandbox=self._sandbox, done=done)
        return await self._link.call(self._link.rpc.workflows.SettleWorkflow, request)

    async def delete(self) -> None:
        """Ends it. The ledger keeps its effects."""
        request = pb.DeleteWorkflowRequest(sandbox=self._sandbox)
        await self._link.call(self._link.rpc.workflows.DeleteWorkflow, request)
