# Generated from _async/workflow.py by `make generate`. Do not edit.
"""Workflows, under which each action, fork, restore and merge must leave a safe way to finish."""

import os

from berth import _wire
from berth._sync.link import Link
from berth.proto.policy.v1 import workflow_pb2 as pb


class Workflow:
    """The workflow that a sandbox shares with all that are related to it."""

    def __init__(self, link: Link, sandbox: str) -> None:
        self._link = link
        self._sandbox = sandbox

    def register(self, document: str | bytes | os.PathLike[str]) -> pb.Workflow:
        """Starts the workflow that some YAML or JSON, or a local `Path` with some, describes."""
        request = pb.RegisterWorkflowRequest(
            sandbox=self._sandbox, document=_wire.document(document)
        )
        return self._link.call(self._link.rpc.workflows.RegisterWorkflow, request)

    def get(self) -> pb.Workflow:
        request = pb.GetWorkflowRequest(sandbox=self._sandbox)
        return self._link.call(self._link.rpc.workflows.GetWorkflow, request)

    def settle(self, *, done: bool) -> pb.Workflow:
        """Says whether the edit that holds it up was made."""
        request = pb.SettleWorkflowRequest(sandbox=self._sandbox, done=done)
        return self._link.call(self._link.rpc.workflows.SettleWorkflow, request)

    def delete(self) -> None:
        """Ends it. The ledger keeps its effects."""
        request = pb.DeleteWorkflowRequest(sandbox=self._sandbox)
        self._link.call(self._link.rpc.workflows.DeleteWorkflow, request)
