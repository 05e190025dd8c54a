use berth_client::{Command, Event, Reason, Resources, Sandbox, Source, TerminalSize, command};
use futures::{TryStreamExt, future::try_join_all};
use sha2::{Digest, Sha256};

use super::{MIB, random, read_until, sh, with_box};
use crate::{
    harness::{Mesh, NO_TIMER, Tenant, eventually, refused},
    images::fixture::{hex, sha256},
};

#[tokio::test]
async fn two_hundred_mib_of_output_arrive_exactly_in_flat_memory() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await;
    // Less memory than there is output, so a guest that held it all would be ended.
    let resources = Some(Resources { memory_bytes: 128 << 20, ..<_>::default() });
    tenant.try_sandbox("box", Sandbox { resources, ..<_>::default() }).await.unwrap();
    let expected = tenant
        .sh("box", "dd if=/dev/urandom of=big iflag=fullblock bs=1M count=200; sha256sum <big")
        .await;
    let peaks = || ["gateway", "host-1"].map(|name| tenant.mesh.peak_memory(name));
    let before = peaks();

    let mut cat = tenant.exec("box", command(["cat", "big"])).await.unwrap();
    let (mut hash, mut length) = (Sha256::new(), 0);
    let exit = loop {
        match cat.try_next().await.unwrap().unwrap() {
            Event::Output(output) => {
                hash.update(&output.data);
                length += output.data.len();
            }
            Event::Exit(exit) => break exit,
        }
    };
    assert_eq!((exit.code, length), (0, 200 * MIB));
    assert_eq!(format!("{}  -", hex(&hash.finalize())), expected);
    for (before, after) in before.into_iter().zip(peaks()) {
        assert!(after - before < 32 << 20, "the peak rose from {before} to {after}");
    }
}

#[tokio::test]
async fn output_and_arguments_are_bytes_and_the_two_streams_stay_apart() {
    let tenant = with_box().await;
    let script: &[u8] = br#"printf '%s|' "$@"; printf 'no\0newline' >&2"#;
    let argv = [b"sh", &b"-c"[..], script, b"sh", b"\xff\xfe", b"", b"a b\n$HOME"];
    let outcome = tenant.run("box", command(argv)).await.unwrap();
    assert_eq!(outcome.stdout, b"\xff\xfe||a b\n$HOME|");
    assert_eq!(outcome.stderr, b"no\0newline");
}

#[tokio::test]
async fn a_command_that_asked_for_no_input_reads_its_end_at_once() {
    let tenant = with_box().await;
    assert_eq!(tenant.sh("box", "cat; echo done").await, "done");
    let deaf = tenant.exec("box", command(["sleep", "1000"])).await.unwrap();
    refused(deaf.input().write("hello").await, Reason::ProcessNotReady, "input");
}

#[tokio::test]
async fn fifty_mib_of_input_all_arrive_before_its_end() {
    let (tenant, data) = (with_box().await, random(50 * MIB));
    let sum = tenant.exec("box", Command { stdin: true, ..command(["sha256sum"]) }).await.unwrap();
    sum.input().feed(Source::bytes(data.clone())).await.unwrap();
    let printed = sum.outcome().await.unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), format!("{}  -\n", sha256(&data)));
}

#[tokio::test]
async fn input_that_is_sent_again_arrives_once() {
    let tenant = with_box().await;
    let cat = tenant.exec("box", Command { stdin: true, ..command(["cat"]) }).await.unwrap();
    cat.input().write("abcd").await.unwrap();
    cat.handle().input(2).feed(Source::bytes("cdef")).await.unwrap();
    assert_eq!(cat.outcome().await.unwrap().stdout, b"abcdef");
}

#[tokio::test]
async fn a_command_may_end_without_reading_all_its_input() {
    let tenant = with_box().await;
    let head = Command { stdin: true, ..command(["head", "-c", "3"]) };
    let head = tenant.exec("box", head).await.unwrap();
    head.input().feed(Source::bytes(vec![b'x'; 20 * MIB])).await.unwrap();
    assert_eq!(head.outcome().await.unwrap().stdout, b"xxx");
}

#[tokio::test]
async fn a_child_in_the_background_outlives_the_call_and_never_blocks() {
    let tenant = with_box().await;
    // It starts to log only once the call has returned, and logs far more than a pipe holds.
    let logger = "until [ -e go ]; do sleep 0.01; done; \
                  for i in $(seq 200); do head -c 65536 /dev/zero || exit; done; touch done";
    assert_eq!(tenant.sh("box", &format!("({logger}) & echo started")).await, "started");
    tenant.sh("box", "touch go").await;
    let files = tenant.files("box");
    eventually("the child has logged it all", async || files.stat("done", false).await.is_ok())
        .await;
}

#[tokio::test]
async fn a_reader_that_stops_holds_up_neither_the_process_nor_other_readers() {
    let tenant = with_box().await;
    let stalled = tenant
        .exec("box", sh("dd if=/dev/zero iflag=fullblock bs=1M count=64 2>&-"))
        .await
        .unwrap();
    let other = stalled.handle().attach(Some(0)).await.unwrap().outcome().await.unwrap();
    assert_eq!((other.exit.code, other.stdout.len()), (0, 64 * MIB));
    assert!(stalled.outcome().await.unwrap() == other, "the first reader lost something");
}

#[tokio::test]
async fn five_hundred_commands_run_at_once_on_one_connection() {
    // Such a burst would slow the tests beside it.
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    // None can end until all have started.
    let start = |_| tenant.exec("box", Command { stdin: true, ..command(["cat"]) });
    let cats = try_join_all((0..500).map(start)).await.unwrap();
    let echoes = cats.into_iter().enumerate().map(async |(n, cat)| {
        cat.input().feed(Source::bytes(n.to_string())).await?;
        cat.outcome().await
    });
    for (n, outcome) in try_join_all(echoes).await.unwrap().into_iter().enumerate() {
        assert_eq!((outcome.exit.code, outcome.stdout), (0, n.to_string().into_bytes()));
    }
}

#[tokio::test]
async fn a_terminal_has_a_size_that_changes_and_keys_that_signal() {
    let tenant = with_box().await;
    let script = "trap 'stty size' WINCH; trap 'exit 7' INT; test -t 0 -a -t 2 && echo $TERM >&2; \
                  stty size; while :; do sleep 0.02; done";
    let terminal = Some(TerminalSize { rows: 30, columns: 100 });
    let mut shell = tenant.exec("box", Command { terminal, ..sh(script) }).await.unwrap();
    assert_eq!(read_until(&mut shell, "100\r\n").await, "xterm\r\n30 100\r\n");
    shell.handle().resize(TerminalSize { rows: 50, columns: 132 }).await.unwrap();
    assert_eq!(read_until(&mut shell, "\r\n").await, "50 132\r\n");
    shell.input().write("\x03").await.unwrap();
    assert_eq!(shell.outcome().await.unwrap().exit.code, 7);

    let plain = tenant.exec("box", command(["sleep", "1000"])).await.unwrap();
    refused(plain.handle().resize(<_>::default()).await, Reason::ProcessNotReady, "terminal");
}

#[tokio::test]
async fn a_terminal_echoes_and_closing_it_types_the_end_of_file() {
    let tenant = with_box().await;
    let count = Command { terminal: Some(<_>::default()), ..command(["wc", "-l"]) };
    let count = tenant.exec("box", count).await.unwrap();
    count.input().feed(Source::bytes("one\ntwo\n")).await.unwrap();
    let printed = String::from_utf8(count.outcome().await.unwrap().stdout).unwrap();
    assert!(printed.starts_with("one\r\ntwo\r\n") && printed.ends_with("2\r\n"), "{printed:?}");
}
