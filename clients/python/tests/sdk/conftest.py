"""A test that uses `berth`, `box`, `here`, `relayed` or `connect` runs once with each form."""

import secrets
from contextlib import ExitStack

import pytest

from berth import AsyncBerth, Berth
from harness import IMAGE
from harness.blocking import blocking


@pytest.fixture(scope="session")
def tenant(mesh):
    with mesh.tenant() as tenant:
        yield tenant


@pytest.fixture(scope="session")
def shared(tenant):
    """One sandbox, for the tests that break nothing in it."""
    with tenant.client() as client, client.sandboxes.create(image=IMAGE) as sandbox:
        yield sandbox


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients of one form, and closes them after the test."""
    with ExitStack() as stack:

        def connect(*args, **options):
            if request.param == "sync":
                return stack.enter_context(Berth(*args, **options))
            return stack.enter_context(stack.enter_context(blocking(AsyncBerth(*args, **options))))

        yield connect


@pytest.fixture
def berth(connect, tenant):
    return connect(tenant.endpoint, tenant.token)


@pytest.fixture
def relayed(connect, tenant, relay):
    return connect(relay.endpoint, tenant.token)


@pytest.fixture
def box(berth, shared):
    return berth.sandboxes.named(shared.id)


@pytest.fixture
def name():
    return f"n{secrets.token_hex(4)}"


@pytest.fixture
def here(box, name):
    """An empty directory in the shared sandbox."""
    directory = box.workspace / name
    directory.mkdir()
    return directory
