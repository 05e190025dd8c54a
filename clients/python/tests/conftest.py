"""One mesh serves the whole run. A module shares a tenant, unless a test asks for `own_tenant`."""

from contextlib import closing

import pytest

from harness import IMAGE, Mesh, Relay


@pytest.fixture(scope="session")
def mesh():
    with Mesh.start() as mesh:
        yield mesh


@pytest.fixture(scope="module")
def tenant(mesh):
    with mesh.tenant() as tenant:
        yield tenant


@pytest.fixture
def own_tenant(mesh):
    with mesh.tenant() as tenant:
        yield tenant


@pytest.fixture
def client(tenant):
    with tenant.client() as client:
        yield client


@pytest.fixture
async def async_client(tenant):
    async with tenant.async_client() as client:
        yield client


@pytest.fixture
def sandbox(client):
    with client.sandboxes.create(image=IMAGE) as sandbox:
        yield sandbox


@pytest.fixture
def relay(mesh):
    """Leads to the gateway: `tenant.client(relay.endpoint)`."""
    with closing(Relay(mesh.address("gateway"))) as relay:
        yield relay
