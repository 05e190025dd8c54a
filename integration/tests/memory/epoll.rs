//! Event loops, which busybox has none of.

use std::{fs, process};

use berth_client::{Source, command};

use super::{printed, start_ready};
use crate::exec::with_box;

#[tokio::test]
async fn an_epoll_comes_back_with_its_open_entries_and_no_closed_one() {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/memory/epoll.c");
    let built = process::Command::new("cc").args(["-static", source, "-o"]).arg(&program).status();
    assert!(built.expect("a C compiler is installed").success());
    let tenant = with_box().await;
    let program = Source::bytes(fs::read(program).unwrap());
    tenant.files("box").write("epoll", program, Some(0o755)).await.unwrap();
    let process = start_ready(&tenant, command(["./epoll"])).await;

    tenant.fork_live("box", "child").await.unwrap();
    tenant.pause_sandbox("box").await.unwrap();
    for sandbox in ["child", "box"] {
        tenant.process(sandbox, &process.id).input(0).write("\n").await.unwrap();
        assert_eq!(printed(&tenant, sandbox, &process).await, "open", "in {sandbox}");
    }
}
