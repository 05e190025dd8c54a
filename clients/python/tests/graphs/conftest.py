"""`rig` is a sync graph on the in-memory saver, unless a test runs `on` other flavours."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from graphs.rig import CompleteSaver, Rig, background_loop
from harness import eventually

os.environ["LANGSMITH_TRACING"] = os.environ["LANGSMITH_TRACING_V2"] = "false"


@pytest.fixture(scope="session")
def postgres():
    """The URL of a private Postgres that has LangGraph's tables. It has only a Unix socket."""
    programs = max(Path("/usr/lib/postgresql").iterdir(), key=lambda it: int(it.name)) / "bin"
    with tempfile.TemporaryDirectory(prefix="berth-graphs-") as directory:
        shutil.chown(directory, "nobody")
        quietly = {"user": "nobody", "cwd": directory, "stdout": subprocess.DEVNULL}
        initdb = [programs / "initdb", "--no-sync", "-EUTF8", "--no-locale", "-Atrust", "-Ugraphs"]
        subprocess.run([*initdb, "data"], check=True, **quietly)
        serve = [programs / "postgres", "-Ddata", "-F", "-h", "", "-k", directory]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **quietly) as server:
            try:
                url = f"postgresql://graphs@/postgres?host={directory}"
                ready = [programs / "pg_isready", "-qd", url]
                eventually("Postgres is ready", lambda: subprocess.call(ready) == 0)
                with PostgresSaver.from_conn_string(url) as saver:
                    saver.setup()
                yield url
            finally:
                server.terminate()


@pytest.fixture
def rig(request, tenant, client):
    flavour = getattr(request, "param", "sync-memory")
    style, kind = flavour.split("-")
    with ExitStack() as stack:
        wait, options = None, {}
        if style == "async":
            wait = stack.enter_context(background_loop())
            options["async_berth"] = async_client = tenant.async_client()
            stack.callback(lambda: wait(async_client.aclose()))
        if kind != "postgres":
            inner = {"memory": InMemorySaver, "complete": CompleteSaver}[kind]()
        elif wait:
            opened = AsyncPostgresSaver.from_conn_string(request.getfixturevalue("postgres"))
            inner = wait(opened.__aenter__())
            stack.callback(lambda: wait(opened.__aexit__(None, None, None)))
        else:
            opened = PostgresSaver.from_conn_string(request.getfixturevalue("postgres"))
            inner = stack.enter_context(opened)

        rig = Rig(client, inner, wait, **options)
        yield rig
        # So every test shows that deleting a thread frees all that the test's kind of run makes.
        rig.call(rig.saver, "delete_thread", rig.thread_id)
        assert rig.made() == set()
