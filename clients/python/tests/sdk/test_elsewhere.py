"""The SDK in other processes: installed, in a notebook, and with its memory measured."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import nbformat
import pytest
from nbclient import NotebookClient

from harness import async_eventually
from harness.mesh import ROOT

UV = Path(sys.executable).with_name("uv")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(directory):
    run(UV, "build", "--quiet", "--out-dir", directory, ROOT / "clients/python")
    [built] = directory.glob("*.whl")
    return built


def git_url(directory):
    """A repository with what a commit of this checkout would have."""
    git = ["git", "-c", f"safe.directory={ROOT}", "-c", "user.name=test", "-c", "user.email=t@test"]
    listed = run(*git, "ls-files", "-z", "-co", "--exclude-standard", "clients/python", cwd=ROOT)
    for name in listed.split("\0")[:-1]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    for step in ["init"], ["add", "."], ["commit", "--message=All"]:
        run(*git, *step, cwd=directory)
    return f"berth @ git+file://{directory}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_it_installs_and_works_outside_the_checkout(source, tenant, shared, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    requirement = source(tmp_path / "source")
    run(UV, "pip", "install", "--quiet", "--python", python, requirement)
    script = f"""if True:
        import berth, pathlib
        print(pathlib.Path(berth.__file__).with_name("py.typed").resolve(strict=True))
        print(berth.Berth().sandboxes.get({shared.id!r}).exec("echo works").text, end="")
    """
    marker, said = run(
        python, "-I", "-c", script, cwd=tmp_path, env=tenant.environment
    ).splitlines()
    assert (Path(marker).is_relative_to(tmp_path), said) == (True, "works")


async def test_both_forms_work_in_a_notebook_and_an_interrupt_kills(tenant, shared, name):
    cells = [
        f"""
        from berth import AsyncBerth, Berth
        box = Berth().sandboxes.get({shared.id!r})
        async_box = await AsyncBerth().sandboxes.get(box.id)
        """,
        f"box.exec('sleep 1000', labels=dict(test={name!r}))",
        "print(box.exec('echo sync').text, (await async_box.exec('echo async')).text)",
    ]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(dedent(it)) for it in cells]
    )
    client = NotebookClient(notebook, allow_errors=True, timeout=60)
    running = asyncio.create_task(client.async_execute(env=tenant.environment))
    [process] = await async_eventually(
        "it runs", lambda: list(shared.processes.list(labels={"test": name}))
    )
    await client.km.interrupt_kernel()
    setup, interrupted, after = [cell.outputs for cell in (await running).cells]
    assert (setup, interrupted[0].ename) == ([], "KeyboardInterrupt")
    assert process.poll().cause == "killed"
    assert "".join(output.text for output in after).split() == ["sync", "async"]


COPY = """
import asyncio, inspect, sys
import berth

async def done(result):
    return await result if inspect.isawaitable(result) else result

def peak():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    return int(status["VmHWM"].split()[0]) >> 10

async def main(form, sandbox):
    box = getattr(berth, form)().sandboxes.named(sandbox)
    await done(box.exec("true"))
    before = peak()
    await done(box.path("/scratch/file").upload("tree/file"))
    await done(box.path("/scratch/file").download("file"))
    await done(box.path("/scratch/tree").upload("tree"))
    await done(box.path("/scratch/tree").download("back"))
    with open("file", "rb") as file:
        await done((await done(box.stream("cat /scratch/file"))).wait())
        assert (await done(box.exec("cat >/dev/null", input=file))).ok
    print(peak() - before)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("form", ["Berth", "AsyncBerth"])
def test_memory_stays_flat(form, tenant, sandbox, tmp_path):
    (tmp_path / "tree").mkdir()
    with (tmp_path / "tree/file").open("wb") as file:
        file.truncate(256 << 20)
    grown_mib = run(
        sys.executable, "-c", COPY, form, sandbox.id, cwd=tmp_path, env=tenant.environment
    )
    assert int(grown_mib) < 80
    for copy in tmp_path / "file", tmp_path / "back/file":
        assert copy.stat().st_size == 256 << 20
        copy.unlink()
