"""The back end for Deep Agents: LangChain's suite on GNU's programs, and the rest on BusyBox's."""

import asyncio
import io
import re
import secrets
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents.backends.sandbox import MAX_OUTPUT_BYTES, TRUNCATION_MSG
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver

from berth import errors
from berth.deepagents import BerthBackend, _search
from berth.langgraph import BerthSaver
from harness import IMAGE, busybox, eventually

# The second child leaves the shell's session.
SLEEPERS = "setsid sleep 987 & echo begun; sleep 987"


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2"]:
        monkeypatch.setenv(name, "false")


@pytest.fixture(scope="module")
def debian(tenant):
    """Makes sandboxes with this machine's find and grep, and enough Python for the suite's use."""
    python = Path("/usr/bin/python3").resolve()
    programs = {"usr/bin/python": python, "usr/bin/find": "/bin/find", "usr/bin/grep": "/bin/grep"}
    loaded = subprocess.check_output(["ldd", *programs.values()], text=True)
    files = programs | {path: path for path in re.findall(r"(/\S+) \(0x", loaded)}
    library = Path("/usr/lib", python.name)
    archive = io.BytesIO(busybox())
    with tarfile.open(fileobj=archive, mode="a", dereference=True) as tar:
        for name, source in files.items():
            tar.add(source, name)
        for part in [library / "os.py", library / "lib-dynload", *library.glob("encodings/*.py")]:
            tar.add(part, recursive=False)
    with tenant.client() as client:
        client.images.load("debian", archive.getvalue())
        yield lambda: client.sandboxes.create(image="debian")


class TestLegacyRules(SandboxIntegrationTests):
    """The suite checks the rules from before Deep Agents 0.7, so with those all of it passes."""

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, debian):
        with debian() as sandbox:
            yield BerthBackend(sandbox, shell="/bin/sh", legacy=True)


@pytest.mark.slow
class TestPresentRules(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, debian):
        with debian() as sandbox:
            yield BerthBackend(sandbox)

    @pytest.fixture(autouse=True)
    def outdated(self, request):
        reason = {
            "test_write_existing_file_fails": "write replaces a file",
            "test_glob_with_directories": "glob gives no directories",
            "test_glob": "glob gives absolute paths",
            "test_glob_basic_pattern": "glob gives absolute paths",
            "test_glob_hidden_files_explicitly": "glob gives absolute paths",
            "test_glob_with_character_class": "glob gives absolute paths",
            "test_glob_with_question_mark": "glob gives absolute paths",
        }.get(request.node.name)
        if reason:
            reason = f"since Deep Agents 0.7, {reason}"
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


@pytest.fixture
def backend(sandbox):
    return BerthBackend(sandbox)


def sleepers(sandbox):
    return sandbox.exec(["ps", "-o", "args"]).text.splitlines().count("sleep 987")


class Script(GenericFakeChatModel):
    """Stands in for the model: makes these calls, one a turn, whatever they answer."""

    @classmethod
    def of(cls, *calls):
        turns = [
            AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call-{number}"}])
            for number, (name, arguments) in enumerate(calls)
        ]
        return cls(messages=iter([*turns, AIMessage("Done.")]))

    def bind_tools(self, tools, **options):
        return self


def answers(state):
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.mark.parametrize("form", ["sync", "async"])
async def test_a_deep_agent_mends_a_program_in_an_image_with_no_python(sandbox, backend, form):
    program = "/workspace/src/sum.sh"
    model = Script.of(
        ("write_file", {"file_path": program, "content": "a first draft"}),
        ("write_file", {"file_path": program, "content": "echo sum $((2 - 3))\n"}),
        ("execute", {"command": "sh src/sum.sh | grep 'sum 5'"}),
        ("glob", {"pattern": "*.sh"}),
        ("grep", {"pattern": "2 - 3", "output_mode": "content"}),
        ("read_file", {"file_path": program}),
        ("edit_file", {"file_path": program, "old_string": "2 - 3", "new_string": "2 + 3"}),
        ("execute", {"command": "sh src/sum.sh | grep 'sum 5'"}),
        ("ls", {"path": "/workspace"}),
        ("read_file", {"file_path": "/workspace/none"}),
        ("execute", {"command": "seq 50000"}),
    )
    agent, task = create_deep_agent(model, backend=backend), {"messages": "Mend the sum."}
    state = agent.invoke(task) if form == "sync" else await agent.ainvoke(task)

    _, _, failed, found, matched, read, _, passed, listed, missing, long = answers(state)
    assert "exit code 1" in failed and "sum 5" in passed and "exit code 0" in passed
    assert program in found and program in matched and "/workspace/src" in listed
    assert "echo sum $((2 - 3))" in read and "file_not_found" in missing
    assert sandbox.path(program).read_text() == "echo sum $((2 + 3))\n"
    # The agent keeps a result that is too long for the model in the sandbox.
    kept = re.search(r"/large_tool_results/[\w-]+", long)[0]
    assert "\n25000\n" in sandbox.path(kept).read_text()


@pytest.mark.parametrize("form", ["sync", pytest.param("async", marks=pytest.mark.slow)])
async def test_a_deep_agent_goes_back_in_time_with_its_workspace(client, form):
    saver = BerthSaver(InMemorySaver(), client, image=IMAGE)
    thread = {"configurable": {"thread_id": form}}

    async def run(task, config, *commands):
        model = Script.of(*(("execute", {"command": command}) for command in commands))
        agent = create_deep_agent(model, backend=BerthBackend(saver.sandbox), checkpointer=saver)
        state = agent.invoke(task, config) if form == "sync" else await agent.ainvoke(task, config)
        return agent.get_state(thread).config, answers(state)[-1]

    written, _ = await run({"messages": "Write."}, thread, "echo kept > note")
    _, said = await run({"messages": "Tidy."}, thread, "rm note; cat note")
    assert "No such file" in said
    _, said = await run({"messages": "Read."}, written, "cat note")
    assert said.startswith("kept\n")
    saver.delete_thread(form)


def test_output_is_in_order_and_bounded(backend):
    ended = backend.execute("echo one; echo two >&2; printf 'three\\377'; exit 42")
    assert (ended.output, ended.exit_code, ended.truncated) == ("one\ntwo\nthree\ufffd", 42, False)
    ended = backend.execute("echo first; head -c 9000000 /dev/zero; echo last")
    head, left_out, tail = re.split(r"\n\[Cut: (\d+) bytes\.\]\n", ended.output)
    assert ended.truncated and head.startswith("first\n") and tail.endswith("last\n")
    assert len(head + tail) == 1 << 20 == 9_000_011 - int(left_out)
    assert backend.execute("echo \0").exit_code == 126


def test_a_timeout_kills_the_whole_tree_and_keeps_the_output(sandbox):
    ended = BerthBackend(sandbox, timeout=1).execute(SLEEPERS)
    assert ended.exit_code == 124 and ended.output.startswith("begun\n")
    assert "timeout" in ended.output and sleepers(sandbox) == 0


async def test_cancelling_kills_commands_even_if_they_outnumber_the_loops_threads(sandbox, backend):
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    calls = [asyncio.create_task(backend.aexecute(SLEEPERS, timeout=0)) for _ in range(3)]
    with ThreadPoolExecutor() as ours:
        await loop.run_in_executor(ours, eventually, "all sleep", lambda: sleepers(sandbox) == 6)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls) and sleepers(sandbox) == 0


async def test_cancelling_kills_a_command_that_is_still_starting(sandbox, backend, monkeypatch):
    loop, stream = asyncio.get_running_loop(), sandbox.stream

    def cancelled_meanwhile(*arguments, **options):
        loop.call_soon_threadsafe(call.cancel)
        execution = stream(*arguments, **options)
        eventually("the call is cancelled", call.cancelling)
        return execution

    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "stream", cancelled_meanwhile)
        call = asyncio.create_task(backend.aexecute(SLEEPERS))
        await asyncio.wait([call])
    assert call.cancelled()
    assert [process.poll().cause for process in sandbox.processes.list()] == ["killed"]


def test_pages_say_where_the_next_begins(sandbox, backend):
    def read(content, offset, limit):
        sandbox.path("file").write_bytes(content)
        page = backend.read("/workspace/file", offset, limit)
        return page.error or (page.file_data["content"], page.next_offset, page.total_lines)

    assert read(b"a\r\nb\r\nc\r\nd", 1, 2) == ("b\nc", 3, 4)
    assert read(b"a\nb\n", -1, 2) == ("a\nb", None, 2)
    assert "(2 lines)" in read(b"a\nb\n", 2, 1)
    assert "not UTF-8" in read(b"\xff", 0, 1)
    long = ("a\n" + "日" * MAX_OUTPUT_BYTES + "\nc\n").encode()
    assert read(long, 0, 9) == ("a" + TRUNCATION_MSG, 1, None)
    assert read(long, 1, 9) == ("日" * (MAX_OUTPUT_BYTES // 3) + TRUNCATION_MSG, 2, None)
    assert read(long, 2, 9) == ("c", None, 3)


async def test_edits_keep_line_ends_and_mode_and_all_take_effect(sandbox, backend):
    file = sandbox.path("run")
    file.write_text("".join(f"<{n}>\r\n" for n in range(8)) + "aaa", mode=0o755)
    edits = await asyncio.gather(*(backend.aedit(str(file), f"<{n}>", "x\ny") for n in range(8)))
    assert [edit.occurrences for edit in edits] == [1] * 8
    assert "multiple" in backend.edit(str(file), "aa", "b").error
    assert backend.edit(str(file), "y\naaa", "end").error is None
    assert file.read_text() == "x\r\ny\r\n" * 7 + "x\r\nend"
    assert file.stat().mode == 0o755


@pytest.mark.parametrize("programs", ["busybox", "gnu"])
def test_a_search_takes_any_name_and_any_text(request, debian, programs):
    with debian() if programs == "gnu" else request.getfixturevalue("sandbox") as sandbox:
        backend, text = BerthBackend(sandbox), "-e $(id) '.*'"
        names = ["-r.py", "a:1:b.py", "new\nline.py", "src/deep/it's.py", "src/plain.txt"]
        paths = [f"/workspace/{name}" for name in names]
        for path in [*paths, "/workspace/.git/config"]:
            backend.write(path, f"other\r\n1:{text}\r\n")

        def grep(*arguments):
            found = backend.grep(text, *arguments)
            assert not found.truncated
            assert all((it["line"], it["text"]) == (2, f"1:{text}") for it in found.matches)
            return sorted(match["path"] for match in found.matches)

        def glob(*arguments):
            found = backend.glob(*arguments)
            assert not found.truncated
            return [match["path"] for match in found.matches]

        assert grep() == paths
        assert grep("/workspace", "src/**/*.py") == grep(paths[3]) == [paths[3]]
        assert glob("*.py") == paths[:4]
        assert glob("plain.{txt,md}", "/") == glob("/*", "/workspace/src/") == [paths[4]]
        assert backend.glob("../*").error and backend.glob("*", "/none").error
        assert "file_not_found" in backend.grep(text, "/none").error

        sandbox.path(b"\xff.odd").write_text("")
        assert (
            glob("*.odd")
            == ["/workspace/\ufffd.odd"]
            == [backend.ls("/workspace").entries[-1]["path"]]
        )
        assert backend.delete("/workspace/src").error is None
        assert grep() == paths[:3] and backend.delete("/workspace/src").error


def test_a_search_for_several_lines_is_refused(backend):
    backend.write("/workspace/file", "hello\n")
    assert "one line" in backend.grep("hello\nworld", "/workspace").error


def test_a_search_that_missed_something_says_so(sandbox, backend, monkeypatch):
    # More names than fit on one command line.
    sandbox.exec(
        "for name in $(seq 400); do echo needle > $name$LONG; done", env={"LONG": "x" * 200}
    )
    whole = backend.grep("needle", max_count=400)
    assert len({match["path"] for match in whole.matches}) == 400 and not whole.truncated
    part = backend.grep("needle", max_count=399)
    assert len(part.matches) == 399 and part.truncated
    monkeypatch.setattr(_search, "SECONDS", 0)
    assert backend.glob("*").truncation_reason == "budget"


def test_a_scope_is_an_answer_and_a_stopped_sandbox_is_an_error(client, sandbox, backend):
    sandbox.path("tests/one").write_text("kept")
    client.policies.apply("name: exam\nscope: {read_only: [tests]}")
    sandbox.update(policy="exam")
    assert "permission_denied" in backend.write("/workspace/tests/one", "changed").error
    assert backend.delete("/workspace/tests").error
    assert sandbox.path("tests/one").read_text() == "kept"

    sandbox.stop()
    for call in [backend.execute, backend.read, backend.ls, backend.glob, backend.grep]:
        with pytest.raises(errors.SandboxNotRunning):
            call("/workspace/tests/one")


@pytest.mark.slow
def test_a_full_disk_is_an_answer(client):
    with (
        client.volumes.create(size_bytes=1 << 20) as volume,
        client.sandboxes.create(image=IMAGE, volume=volume) as sandbox,
    ):
        model = Script.of(
            ("execute", {"command": "cat /dev/urandom > filler"}),
            ("write_file", {"file_path": "/workspace/more", "content": secrets.token_hex(1 << 20)}),
        )
        agent = create_deep_agent(model, backend=BerthBackend(sandbox))
        filled, written = answers(agent.invoke({"messages": "Fill it."}))
    assert "exit code 1" in filled and "(NO_SPACE)" in written


def test_an_outage_is_an_error_and_fails_the_run(tenant, relay, sandbox):
    with tenant.client(relay.endpoint, retry_for=0) as relayed:
        backend, path = BerthBackend(relayed.sandboxes.get(sandbox.id)), "/workspace/file"
        relay.refusing = True
        relay.cut()
        model = Script.of(("read_file", {"file_path": path}))
        for call, *arguments in [
            (backend.execute, "true"),
            (backend.ls, path),
            (backend.read, path),
            (backend.write, path, "text"),
            (backend.edit, path, "old", "new"),
            (backend.delete, path),
            (backend.glob, "*"),
            (backend.grep, "text"),
            (backend.upload_files, [(path, b"")]),
            (backend.download_files, [path]),
            (create_deep_agent(model, backend=backend).invoke, {"messages": "Read."}),
        ]:
            with pytest.raises(errors.Unavailable):
                call(*arguments)


async def test_an_async_sandbox_is_refused_at_once(async_client):
    with pytest.raises(TypeError, match="AsyncSandbox"):
        BerthBackend(async_client.sandboxes.named("any"))
