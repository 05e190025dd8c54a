import json
import os
import secrets
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from berth import AsyncBerth, Berth
from berth.proto.policy.v1 import tenant_pb2
from berth.proto.policy.v1.tenant_pb2_grpc import TenantServiceStub
from harness.image import IMAGE, busybox
from harness.waiting import eventually

ROOT = Path(__file__).resolve().parents[4]


def programs():
    """The directory that has `berth` and the services."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    return Path(os.environ.get("BERTH_BIN_DIR", target / "debug"))


@dataclass(frozen=True)
class Tenant:
    id: str
    endpoint: str
    token: str

    def client(self, endpoint=None, **options):
        return Berth(endpoint or self.endpoint, self.token, **options)

    def async_client(self, endpoint=None, **options):
        return AsyncBerth(endpoint or self.endpoint, self.token, **options)

    @property
    def environment(self):
        """For a program that is to act as this tenant."""
        own = {"BERTH_ENDPOINT": self.endpoint, "BERTH_TOKEN": self.token, "BERTH_IMAGE": IMAGE}
        return os.environ | own


class Mesh:
    """A `berth dev`."""

    def __init__(self, directory):
        self.directory = directory
        self.manifest = json.loads((directory / "mesh.json").read_text())
        self.endpoint = f"http://{self.address('gateway')}"

    @classmethod
    @contextmanager
    def start(cls):
        assert os.geteuid() == 0, "a mesh needs root: run the tests with `make test-python`"
        # Not /tmp, which may be in memory.
        with tempfile.TemporaryDirectory(prefix="berth-test-", dir="/var/tmp") as name:
            directory = Path(name)
            command = [programs() / "berth", "dev", "--dir", directory]
            environment = os.environ | {"BERTH_POOL_SIZE": "16GiB"}
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as dev:
                try:
                    ready = (directory / "env").exists
                    eventually("the mesh is ready", lambda: ready() or dev.poll() is not None)
                    assert dev.poll() is None, "berth dev ended before it was ready"
                    yield cls(directory)
                finally:
                    dev.terminate()

    def address(self, process):
        """HOST:PORT of `gateway`, `postgres` or another of the mesh's processes."""
        return self.manifest["processes"][process]["address"]

    def _admin(self, method, request):
        metadata = [("authorization", f"Bearer {self.manifest['admin_token']}")]
        with grpc.insecure_channel(self.address("gateway"), [("grpc.enable_http_proxy", 0)]) as to:
            return getattr(TenantServiceStub(to), method)(request, metadata=metadata)

    @contextmanager
    def tenant(self, *, image=True, **settings):
        """A new tenant, with the image `busybox`. It is deleted with all that it has."""
        id = f"test-{secrets.token_hex(4)}"
        request = tenant_pb2.CreateTenantRequest(tenant_id=id, tenant=tenant_pb2.Tenant(**settings))
        tenant = Tenant(id, self.endpoint, self._admin("CreateTenant", request).token)
        try:
            if image:
                with tenant.client() as client:
                    client.images.load(IMAGE, busybox())
            yield tenant
        finally:
            self._admin("DeleteTenant", tenant_pb2.DeleteTenantRequest(name=id, force=True))
