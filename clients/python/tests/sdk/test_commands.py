import hashlib
import io
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest

from berth import Exit, errors
from harness import eventually


def test_output_is_bytes_or_text(box):
    result = box.exec(r"printf 'caf\303\251 \377'; printf oops >&2; exit 42")
    assert (result.stdout, result.stderr) == (b"caf\xc3\xa9 \xff", b"oops")
    assert (result.text, result.stderr_text) == ("café \ufffd", "oops")
    assert (result.exit_code, result.cause, result.ok) == (42, "exited", False)
    with pytest.raises(errors.CommandFailed, match="code 42: oops") as failure:
        result.check()
    assert failure.value.result is result


def test_no_shell_reads_a_list(box, here):
    words = ["$HOME; `id`", "", "two words", b"\xff", here]
    assert box.exec(["printf", "[%s]", *words]).stdout == (
        b"[$HOME; `id`][][two words][\xff][%s]" % str(here).encode()
    )


def test_options_reach_the_command(box, here):
    result = box.exec('echo "$PWD $A $(id -u)"', cwd=here, env={"A": "b"}, user="agent")
    assert result.text == f"{here} b 1000\n"
    with pytest.raises(TypeError, match="timout"):
        box.exec("true", timout=1)


def test_each_way_to_fail_has_its_own_outcome(box):
    with pytest.raises(errors.ProgramNotFound, match="nonesuch"):
        box.exec(["nonesuch"])
    with pytest.raises(errors.BadDirectory):
        box.exec(["true"], cwd="nowhere")
    with pytest.raises(errors.CommandFailed, match="code 1"):
        box.exec(["false"], check=True)
    crashed = box.exec("kill -SEGV $$")
    assert (crashed.cause, crashed.signal, crashed.exit_code) == ("signaled", 11, 139)
    late = box.exec(["sleep", "1000"], timeout=0.05)
    assert (late.cause, late.exit_code) == ("timed_out", 124)


def test_a_plain_exec_is_one_call(relayed, relay, shared):
    assert relayed.sandboxes.named(shared.id).exec(["true"]).ok
    assert relay.calls == 1


def test_input_is_text_bytes_a_file_or_an_iterable(box):
    data = os.urandom(5 << 20)
    assert box.exec(["cat"]).stdout == b""
    assert box.exec(["cat"], input="").stdout == b""
    assert box.exec(["cat"], input="héllo").text == "héllo"
    assert box.exec(["cat"], input=data).stdout == data
    assert box.exec(["cat"], input=iter([b"a", b"", data])).stdout == b"a" + data
    assert box.exec(["md5sum"], input=io.BytesIO(data)).text[:32] == hashlib.md5(data).hexdigest()


def test_a_command_may_leave_its_input_unread(box):
    assert box.exec(["head", "-c", "3"], input=repeat(b"y" * 100_000)).text == "yyy"


def test_input_that_fails_never_passes_for_the_end(box, here):
    def source():
        yield b"half"
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        box.exec("cat; touch ended", cwd=here, input=source())
    assert not (here / "ended").exists()


def test_a_stream_gives_text_whose_characters_are_whole(box):
    with box.stream(r"printf 'a\303'; read _; printf '\251\303'", stdin=True) as execution:
        text = execution.iter_text()
        assert next(text) == "a"
        execution.process.write("\n")
        assert "".join(text) == "é\ufffd"
        assert execution.exit == Exit(0, "exited", 0)


def test_leaving_a_stream_kills_its_process_and_leaving_an_attachment_does_not(box):
    with box.stream("echo up; sleep 1000") as execution:
        process = execution.process
        with process.attach() as attached:
            assert next(attached).data == b"up\n"
        assert process.poll() is None
    assert process.poll().cause == "killed"


def test_a_spawned_process_is_found_steered_and_replayed(box, name):
    script = "trap 'echo bye; exit 3' TERM; echo hello; while :; do sleep 0.05; done"
    with box.spawn(script, labels={"test": name}) as started:
        [process] = box.processes.list(labels={"test": name})
        assert (process.id, process.argv[:2]) == (started.id, ["sh", "-c"])
        with process.attach() as execution:
            assert next(execution).data == b"hello\n"
        process.signal(signal.SIGTERM)
        assert process.wait().exit_code == 3
        assert box.processes.get(process.id).attach(execution.offset).result().text == "bye\n"
        process.delete()
        with pytest.raises(errors.ProcessNotFound):
            process.poll()


def test_a_terminal_has_a_size(box):
    with box.stream("read _; stty size", terminal=(24, 80)) as execution:
        execution.process.resize(50, 132)
        execution.process.write("\n")
        assert execution.result().text.split() == ["50", "132"]


@pytest.mark.slow
def test_a_reader_that_stops_holds_up_no_other_call(box):
    with box.stream(["yes"]) as stuck:
        process = stuck.process
        eventually(
            "its window is full", lambda: process.poll() or process.info.output_end > 16 << 20
        )
        assert box.exec(["head", "-c", "10000000", "/dev/zero"]).stdout == bytes(10_000_000)


def test_threads_share_a_client(box):
    with ThreadPoolExecutor(16) as pool:
        said = pool.map(lambda n: box.exec(["cat"], input=str(n)).text, range(48))
        assert list(said) == [str(n) for n in range(48)]


@pytest.mark.slow
def test_output_past_the_limit_is_refused_and_its_process_killed(box, name):
    with pytest.raises(errors.LimitExceeded, match="stream"):
        box.exec(["cat", "/dev/zero"], labels={"test": name})
    [process] = box.processes.list(labels={"test": name})
    assert process.poll().cause == "killed"
