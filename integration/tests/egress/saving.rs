//! Connections to the outside, when their sandbox is saved or falls idle.

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Command, command};

use super::{OPEN, sealed::sealed, site::Site};
use crate::{
    harness::{eventually, in_time},
    pause::{idle::outlast_idleness, let_idle},
};

/// Starts a command in `box` that does not keep it awake, and returns its id once it waits in the
/// middle of an answer.
async fn start_waiting(site: &Site) -> String {
    let curl = command(["curl", "-sSN", "-o", "/tmp/answer", "https://open.test/event/"]);
    let curl = site.start_process("box", Command { keep_awake: Some(false), ..curl }).await;
    let begun = async || site.files("box").stat("/tmp/answer", true).await.is_ok();
    eventually("the answer begins", begun).await;
    curl.unwrap().id
}

#[test]
fn a_server_that_waits_for_an_answer_from_outside_stays_awake() {
    sealed(async |site| {
        site.start_with("box", &[OPEN]).await;
        let curl = start_waiting(site).await;
        let_idle(site, "box").await;
        outlast_idleness(site).await;
        assert_eq!(site.state_of("box").await, State::Running);
        site.process("box", &curl).kill().await.unwrap();
        site.poll_until("box", State::Paused).await;
    });
}

#[test]
fn a_save_of_memory_ends_outside_connections_in_the_source_and_in_each_copy() {
    sealed(async |site| {
        site.start_with("box", &[OPEN]).await;
        let curl = start_waiting(site).await;
        site.create_snapshot("box", "files", <_>::default()).await.unwrap();
        assert_eq!(site.process("box", &curl).get().await.unwrap().exit, None);

        let fails = async |sandbox| {
            let attached = site.process(sandbox, &curl).attach(None).await.unwrap();
            assert_ne!(in_time(sandbox, attached.outcome()).await.unwrap().exit.code, 0);
            assert_eq!(site.curl(sandbox, "https://open.test/").await, "ok");
        };
        site.save_memory("box", "memory").await.unwrap();
        fails("box").await;
        site.fork_live("memory", "twin").await.unwrap();
        fails("twin").await;
        site.restore_sandbox("box", "memory").await.unwrap();
        fails("box").await;
    });
}
