"""`berth mcp`, driven by the protocol's own Python client."""

import asyncio
import base64
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters

from harness import IMAGE, async_eventually, eventually, programs

ANSWER = 32 << 10
# The second child leaves the shell's session.
SLEEPERS = "setsid sleep 987 & echo begun; sleep 987"


class Agent:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        """The blocks of text in an answer that is no error."""
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return [block.text for block in result.content]

    async def sh(self, command, **arguments):
        *output, ending = await self("exec", command=command, **arguments)
        assert ending == "[Exit code 0.]", output
        return "".join(output)

    async def refused(self, reason, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        assert result.structured_content["reason"] == reason, result.content
        assert result.content[-1].text.endswith(f"({reason})")
        return result.content[-1].text

    async def pages(self, tool, **arguments):
        """Follows the remarks on cuts to the end."""
        pages = []
        while True:
            page, *remark = await self(tool, **arguments)
            pages.append(page)
            if not (cut := re.fullmatch(r"\[Cut.* offset (\d+)\.\]", "".join(remark))):
                return pages
            arguments["offset"] = int(cut[1])


@pytest.fixture
def serve(tenant, sandbox):
    @asynccontextmanager
    async def serve(name=sandbox.id, *flags, token=tenant.token, **options):
        server = StdioServerParameters(
            command=str(programs() / "berth"),
            args=["mcp", name, *flags],
            env=tenant.environment | {"BERTH_TOKEN": token},
        )
        async with Client(server, **options) as client:
            yield Agent(client)

    return serve


def sleepers(sandbox):
    return sandbox.exec(["ps", "-o", "args"]).text.splitlines().count("sleep 987")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_of_either_handshake_learns_the_tools(serve, sandbox, mode):
    async with serve(mode=mode) as agent:
        assert sandbox.id in agent.client.instructions
        tools = (await agent.client.list_tools()).tools
        assert await agent.sh("pwd") == "/workspace\n"

        with pytest.raises(MCPError):
            await agent("no_such_tool")
        # A misspelt `sandbox` must not run the command in the main one.
        result = await agent.client.call_tool("exec", {"command": "touch ran", "fork": "other"})
        assert result.is_error and "fork" in result.content[0].text
    assert not sandbox.path("ran").exists()

    for tool in tools:
        assert tool.description
        assert all(field["description"] for field in tool.input_schema["properties"].values())
    hints = {tool.name: tool.annotations for tool in tools}
    reading = {"diff", "list_directory", "list_workspaces", "read_file", "read_process"}
    assert {name for name, it in hints.items() if it.read_only_hint} == reading
    assert {name for name, it in hints.items() if it.open_world_hint is not False} == {"exec"}
    assert hints["restore"].destructive_hint and hints["snapshot"].destructive_hint is False


async def test_a_command_gives_its_output_in_order_and_how_it_ended(serve):
    async with serve() as agent:
        script = "echo one; echo two >&2; printf 'three\\377'; exit 42"
        assert await agent("exec", command=script) == ["one\ntwo\nthree\ufffd", "[Exit code 42.]"]
        assert await agent("exec", command="kill -SEGV $$") == ["[Ended by signal 11.]"]
        settings = {"cwd": "/bin", "env": {"WORD": "$(id)"}, "user": "agent"}
        assert await agent.sh('echo $PWD "$WORD" $(id -u)', **settings) == "/bin $(id) 1000\n"
        assert await agent.sh("wc -c", stdin="x" * 3_000_000) == "3000000\n"
        assert await agent.sh("true", stdin="x" * 3_000_000) == ""
        assert await agent.sh("cat") == ""
        await agent.refused("BAD_DIRECTORY", "exec", command="true", cwd="nowhere")


async def test_long_output_is_cut_in_the_middle_and_the_rest_can_be_read(serve):
    whole = "".join(f"{n}\n" for n in range(1, 30_001))
    async with serve() as agent:
        output = await agent.sh("seq 30000")
        cut = r"(?s)(.*)\n\[Cut: (\d+) bytes.* process (\S+) from offset (\d+)\.\]\n(.*)"
        head, left_out, process, offset, tail = re.fullmatch(cut, output).groups()
        assert len(head + tail) == ANSWER == len(whole) - int(left_out)
        assert whole.endswith(tail)
        rest = await agent.pages("read_process", process=process, offset=int(offset))
    assert head + "".join(rest) == whole
    assert max(map(len, rest)) <= ANSWER


async def test_a_timeout_kills_the_whole_tree_and_the_call_reports_progress(serve, sandbox):
    beats = []

    async def heard(progress, total, message):
        beats.append(progress)

    async with serve() as agent:
        arguments = {"command": SLEEPERS, "timeout_seconds": 3}
        result = await agent.client.call_tool("exec", arguments, progress_callback=heard)
    output, ending = (block.text for block in result.content)
    assert output == "begun\n" and "timeout" in ending
    assert sleepers(sandbox) == 0
    assert beats


async def test_cancelling_a_call_kills_its_command_and_no_other(serve, sandbox):
    async with serve() as agent:
        other = asyncio.create_task(agent.sh("until [ -e go ]; do sleep 0.05; done; echo went"))
        call = asyncio.create_task(agent.sh(SLEEPERS))
        await async_eventually("both sleep", lambda: sleepers(sandbox) == 2)
        call.cancel()
        await async_eventually("both are killed", lambda: sleepers(sandbox) == 0)
        await agent("write_file", path="go", content="")
        assert await other == "went\n"


@pytest.mark.parametrize(
    ("end", "code"),
    [("signal", 128 + signal.SIGTERM), pytest.param("close", 0, marks=pytest.mark.slow)],
)
def test_a_server_that_ends_kills_the_foreground_and_not_the_background(tenant, sandbox, end, code):
    # Node gives its children a socket, and not a pipe.
    ours, theirs = socket.socketpair()
    command = [programs() / "berth", "mcp", sandbox.id]
    streams = {"stdin": theirs, "stdout": theirs}
    with subprocess.Popen(command, env=tenant.environment, **streams) as server, ours, theirs:

        def send(**message):
            ours.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        send(id=1, method="initialize", params={"protocolVersion": "2025-06-18", **hello})
        send(method="notifications/initialized")
        calls = [{"command": "sleep 987", "background": True}, {"command": SLEEPERS}]
        for number, arguments in enumerate(calls, 2):
            send(id=number, method="tools/call", params={"name": "exec", "arguments": arguments})
        eventually("all three sleep", lambda: sleepers(sandbox) == 3)
        server.terminate() if end == "signal" else ours.shutdown(socket.SHUT_WR)
        assert server.wait() == code
    assert sleepers(sandbox) == 1


async def test_a_command_in_the_background_is_followed_and_killed(serve, sandbox):
    async def start(command):
        [said] = await agent("exec", command=command, background=True)
        return re.match(r"Started process (\S+)\.", said)[1]

    async with serve() as agent:
        process = await start(
            "echo one; touch said; until [ -e go ]; do sleep 0.05; done; echo two"
        )
        await async_eventually("it has said one", sandbox.path("said").exists)
        output, remark = await agent("read_process", process=process, wait_seconds=1)
        assert output == "one\n" and re.fullmatch(r"\[Still running.* offset 4\.\]", remark)
        sandbox.path("go").write_text("")
        rest = await agent("read_process", process=process, offset=4, wait_seconds=60)
        assert rest == ["two\n", "[Exit code 0.]"]

        process = await start(SLEEPERS)
        await async_eventually("both sleep", lambda: sleepers(sandbox) == 2)
        assert await agent("kill_process", process=process) == ["[Killed.]"]
        assert sleepers(sandbox) == 0
        await agent.refused("PROCESS_NOT_FOUND", "read_process", process="none")


async def test_text_is_read_by_line_and_in_pages(serve, sandbox):
    text = "".join(f"line {n} é\r\n" for n in range(1, 6001)) + "日" * 30_000
    async with serve() as agent:
        await agent("write_file", path="a b/it's.txt", content=text, mode="750")
        assert sandbox.path("a b/it's.txt").read_text() == text
        pages = await agent.pages("read_file", path="a b/it's.txt")
        assert "".join(pages) == text
        assert max(len(page.encode()) for page in pages) <= ANSWER
        lines, _ = await agent("read_file", path="a b/it's.txt", line=5000, lines=2)
        assert lines == "line 5000 é\r\nline 5001 é\r\n"

        await agent.sh("touch empty; ln -s empty link; mkdir many; cd many; seq 4000 | xargs touch")
        assert await agent("read_file", path="empty") == ["[The file is empty.]"]
        listing = "755 - a b/\n644 0 empty\n777 - link -> empty\n755 - many/\n"
        assert await agent("list_directory") == [listing]
        assert await agent("list_directory", path="a b") == [f"750 {len(text.encode())} it's.txt\n"]
        pages = await agent.pages("list_directory", path="many")
        assert len(pages) > 1 and len(set("".join(pages).splitlines())) == 4000
        assert "none" in await agent.refused("FILE_NOT_FOUND", "read_file", path="none")


async def test_any_bytes_go_both_ways_and_a_picture_is_an_image(serve, sandbox):
    data = b"\xff" + os.urandom(100_000)
    encoded = base64.b64encode(data).decode()
    async with serve() as agent:
        await agent("write_file", path="data", content=encoded, base64=True)
        assert "base64" in await agent.refused("INVALID_ARGUMENT", "read_file", path="data")
        await agent.refused("INVALID_ARGUMENT", "write_file", path="data", content="?", base64=True)
        await agent.refused("INVALID_ARGUMENT", "edit_file", path="data", old="a", new="b")
        assert sandbox.path("data").read_bytes() == data
        pages = await agent.pages("read_file", path="data", base64=True)
        assert b"".join(map(base64.b64decode, pages)) == data

        await agent.sh("mv data plot.PNG; truncate -s 4M huge.png")
        [image] = (await agent.client.call_tool("read_file", {"path": "plot.PNG"})).content
        assert (image.type, image.mime_type, image.data) == ("image", "image/png", encoded)
        await agent.refused("LIMIT_EXCEEDED", "read_file", path="huge.png")
        await agent.sh("touch empty.png")
        assert await agent("read_file", path="empty.png") == ["The file is empty."]


async def test_an_edit_is_exact_and_edits_at_once_all_take_effect(serve, sandbox):
    file = sandbox.path("run")
    file.write_text("".join(f"<{n}> x\r\n" for n in range(12)), mode=0o755)
    async with serve() as agent:
        for old, cause in [("x", "more than one"), ("x\n<1>", r"\r\n"), ("", "empty")]:
            said = await agent.refused("INVALID_ARGUMENT", "edit_file", path="run", old=old, new="")
            assert cause in said
        edits = (agent("edit_file", path="run", old=f"<{n}>", new=f"[{n}]") for n in range(12))
        await asyncio.gather(*edits)
        await agent("edit_file", path="run", old="x", new="$&", replace_all=True)
    assert file.read_text() == "".join(f"[{n}] $&\r\n" for n in range(12))
    assert file.stat().mode == 0o755


async def test_work_is_forked_compared_merged_and_undone(serve, client):
    async with serve() as agent:
        await agent.sh("echo old > note")
        await agent("snapshot", name="base")
        await agent("fork", name="try", count=2)
        await agent.sh("echo first > note; seq 20000 > long", sandbox="try-1")
        await agent("edit_file", path="note", old="old", new="second", sandbox="try-2")
        assert await agent("diff", **{"from": "base"}) == ["[Nothing differs.]"]
        assert await agent("diff", to="try-1", names_only=True) == ["A\tlong\nM\tnote\n"]
        assert "-old\n+first\n" in (await agent("diff", to="try-1", exclude=["long"]))[0]
        pages = await agent.pages("diff", to="try-1", paths=["long"])
        assert len(pages) > 1
        assert "".join(pages).endswith("".join(f"+{n}\n" for n in range(1, 20_001)))

        [merged, *_] = await agent("merge", **{"from": "try-1"})
        await agent("delete_workspace", name=re.search(r"before-merge-\w+", merged)[0])
        await agent.refused("MERGE_CONFLICT", "merge", **{"from": "try-2"})
        assert "C\tnote" in (await agent("merge", dry_run=True, **{"from": "try-2"}))[0]
        assert await agent.sh("cat note") == "first\n"
        await agent("restore", snapshot="base")
        assert await agent.sh("cat *") == "old\n"

    async with serve() as later:
        [listing] = await later("list_workspaces")
        assert "sandbox try-2: running" in listing and "snapshot base: of" in listing
        for name in ["try-1", "sandboxes/try-2", "base"]:
            await later("delete_workspace", name=name)
    assert not {"try-1", "try-2"} & {volume.id for volume in client.volumes.list()}
    assert "base" not in {snapshot.id for snapshot in client.snapshots.list()}


async def test_nothing_else_of_the_tenant_is_within_reach(serve, client, sandbox):
    sandbox.snapshot("by-owner")
    with sandbox.fork("sibling") as sibling:
        sibling.snapshot("of-sibling")
        async with serve() as agent:
            for tool, arguments in [
                ("exec", {"command": "touch reached", "sandbox": "sibling"}),
                ("write_file", {"path": "reached", "content": "", "sandbox": sibling.name}),
                ("read_file", {"path": "/etc/passwd", "sandbox": "sandboxes/sibling"}),
                ("read_process", {"process": "1", "sandbox": "sibling"}),
                ("snapshot", {"name": "taken", "sandbox": "sibling"}),
                ("fork", {"name": "taken", "from": "of-sibling"}),
                ("restore", {"snapshot": "of-sibling"}),
                ("restore", {"snapshot": "by-owner", "sandbox": "sibling"}),
                ("diff", {"to": "sibling"}),
                ("merge", {"from": "sibling"}),
                ("merge", {"from": "by-owner", "into": "sibling"}),
                ("delete_workspace", {"name": "sibling"}),
                ("begin_session", {"sandbox": "sibling"}),
            ]:
                assert "list_workspaces" in await agent.refused("NOT_FOUND", tool, **arguments)
            await agent.refused("INVALID_ARGUMENT", "diff", to="volumes/sibling")
            for name in [sandbox.id, "", "by-owner"]:
                await agent.refused("NOT_ALLOWED", "delete_workspace", name=name)

            [listing] = await agent("list_workspaces")
            assert re.findall(r"(?m)^\w+ (\S+):", listing) == [sandbox.id, "by-owner"]
            assert await agent("diff", **{"from": "by-owner"}) == ["[Nothing differs.]"]
        assert not sibling.path("reached").exists()


async def test_a_diff_leaves_out_what_the_policy_hides(serve, client, sandbox):
    sandbox.snapshot("bare")
    sandbox.exec("mkdir answers; echo 42 > answers/one; echo why > question", check=True)
    client.policies.apply("name: exam\nscope: {hidden: [answers]}")
    sandbox.update(policy="exam")
    async with serve() as agent:
        [patch] = await agent("diff", **{"from": "bare"})
    assert "+why" in patch and "answers" not in patch and "+42" not in patch


async def test_a_fork_inherits_the_policy(serve, client, sandbox):
    sandbox.exec("mkdir answers; echo 42 > answers/one; echo why > question", check=True)
    client.policies.apply("name: exam\nscope: {hidden: [answers]}")
    sandbox.update(policy="exam")
    async with serve() as agent:
        await agent("fork", name="pupil")
        assert await agent.sh("cat answers/one 2>&-; cat question", sandbox="pupil") == "why\n"
        assert client.sandboxes.get("pupil").info.policy == sandbox.info.policy
        await agent("delete_workspace", name="pupil")


async def test_a_key_for_one_sandbox_serves_its_commands_and_files(serve, client, sandbox):
    key = client.keys.create("narrow", sandbox=sandbox)
    async with serve(sandbox.id, "--shell", "ash", token=key.token) as agent:
        await agent("write_file", path="note", content="here ")
        assert await agent.sh("cat note; echo $0") == "here ash\n"
        await agent.refused("NOT_ALLOWED", "snapshot", name="refused")


async def test_one_agent_hands_off_to_the_next(serve):
    async def begin(agent, **arguments):
        [briefing] = await agent("begin_session", **arguments)
        return briefing, briefing.split()[-1]

    async with serve() as first, serve() as second:
        _, digest = await begin(first)
        await first.refused("FILE_ERROR", "write_file", path="work", content="")
        await first.refused("HANDOFF_CHANGED", "ack_session", digest="0" * 64)
        await first("ack_session", digest=digest)
        handoff = "The parser is next.\n" + "And more.\n" * 9000
        await first("write_file", path="PROGRESS.md", content=handoff)
        [step] = await first("step_session", title="Plan")
        await first("write_file", path="undocumented", content="x")
        snapshot = re.search(r"snapshot (step-[\w-]+)", step)[1]
        assert await first("diff", names_only=True, **{"from": snapshot}) == ["A\tundocumented\n"]

        await second.refused("SESSION_OPEN", "begin_session")
        briefing, digest = await begin(second, take_over=True)
        assert "The parser is next." in briefing and "read_file has all of PROGRESS.md" in briefing
        await second("ack_session", digest=digest)
        await first.refused("NO_SESSION", "step_session", title="Late")
        await first.refused("NO_SESSION", "end_session")
        assert "undocumented" in (await second("end_session"))[0]


async def test_an_agent_recovers_from_out_of_memory_and_not_from_its_owners_stop(serve, client):
    with client.sandboxes.create(image=IMAGE, memory_bytes=128 << 20) as small:
        async with serve(small.id) as agent:
            greedy = "echo work > note; dd if=/dev/urandom iflag=fullblock of=/dev/null bs=512M"
            assert "out of memory" in (await agent("exec", command=greedy))[-1]
            small.wait("stopped")
            await agent("start_sandbox")
            assert await agent.sh("cat note") == "work\n"
            small.stop()
            await agent.refused("SANDBOX_NOT_RUNNING", "exec", command="true")
            await agent.refused("NOT_ALLOWED", "start_sandbox")


async def test_an_agent_cannot_start_what_its_time_limit_stopped(serve, sandbox):
    async with serve() as agent:
        sandbox.update(time_limit=1)
        sandbox.wait("stopped")
        await agent.refused("NOT_ALLOWED", "start_sandbox")
    assert sandbox.refresh().state == "stopped"


def test_a_sandbox_that_does_not_exist_fails_at_the_start(tenant):
    command = [programs() / "berth", "mcp", "none"]
    ended = subprocess.run(
        command, env=tenant.environment, input="", capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "NOT_FOUND" in ended.stderr
