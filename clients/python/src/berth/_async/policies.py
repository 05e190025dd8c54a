"""Policies and secrets."""

import os
from collections.abc import AsyncIterator

from berth._async.collection import AsyncCollection
from berth._wire import Labels, document, encode
from berth.proto.policy.v1 import policy_pb2 as pb
from berth.proto.policy.v1 import secret_pb2


class AsyncPolicies(AsyncCollection):
    async def apply(self, policy: pb.Policy | str | bytes | os.PathLike[str]) -> pb.Policy:
        """Makes or replaces a policy: a message, YAML or JSON, or a local `Path` with either."""
        if isinstance(policy, pb.Policy):
            request = pb.ApplyPolicyRequest(policy=policy)
        else:
            request = pb.ApplyPolicyRequest(document=document(policy))
        return await self._call(self._rpc.policies.ApplyPolicy, request)

    async def get(self, name: str, *, version: int | None = None) -> pb.Policy:
        request = pb.GetPolicyRequest(name=name, version=version or 0)
        return await self._call(self._rpc.policies.GetPolicy, request)

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[pb.Policy]:
        request = pb.ListPoliciesRequest(labels=labels)
        return self._link.pages(
            self._rpc.policies.ListPolicies, request, lambda page: page.policies
        )

    async def delete(self, name: str) -> None:
        await self._call(self._rpc.policies.DeletePolicy, pb.DeletePolicyRequest(name=name))

    async def check_url(
        self, name: str, url: str, *, method: str = "GET"
    ) -> pb.CheckPolicyResponse:
        """Explains what it decides about a request, and sends nothing. A denial is no error."""
        request = pb.CheckPolicyRequest(name=name, url=url, method=method)
        return await self._call(self._rpc.policies.CheckPolicy, request)

    async def check_path(
        self, name: str, path: str, *, write: bool = False
    ) -> pb.CheckPolicyResponse:
        """The same about reading or writing a path in /workspace."""
        request = pb.CheckPolicyRequest(name=name, path=path, write=write)
        return await self._call(self._rpc.policies.CheckPolicy, request)


class AsyncSecrets(AsyncCollection):
    """Credentials that never enter a sandbox. No call returns a value."""

    async def set(
        self, name: str, value: str | bytes, *, labels: Labels | None = None
    ) -> secret_pb2.Secret:
        """Makes a secret, or rotates it."""
        request = secret_pb2.SetSecretRequest(secret_id=name, value=encode(value), labels=labels)
        return await self._call(self._rpc.secrets.SetSecret, request)

    async def get(self, name: str) -> secret_pb2.Secret:
        return await self._call(self._rpc.secrets.GetSecret, secret_pb2.GetSecretRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[secret_pb2.Secret]:
        request = secret_pb2.ListSecretsRequest(labels=labels)
        return self._link.pages(self._rpc.secrets.ListSecrets, request, lambda page: page.secrets)

    async def delete(self, name: str) -> None:
        await self._call(self._rpc.secrets.DeleteSecret, secret_pb2.DeleteSecretRequest(name=name))
