//! Scopes that come to a sandbox while it runs.

use std::cell::Cell;

use berth_api::scheduler::v1::sandbox::State;

use super::{STRICT, is_strict, mapper::Mapper, rescope, set_scope, with_files};
use crate::harness::Tenant;

const WRITE: &str = "echo x 2> /dev/null >&3 || echo refused";

#[tokio::test]
async fn a_first_scope_keeps_the_processes_and_holds_for_what_they_have_open() {
    let tenant = Tenant::new().await;
    let shell = with_files(&tenant, "").await;
    shell.ask("exec 3>> app/tests/t 4< answers/a 5> log; echo before >&5").await;
    let mapper = Mapper::start(&tenant, "app/tests/t").await;
    assert!(mapper.store("judge").await);

    let done = Cell::new(false);
    let change = async {
        rescope(&tenant, STRICT).await;
        done.set(true);
    };
    let calls = async {
        let mut cut = Vec::new();
        while !done.get() {
            cut.extend(tenant.files("box").stat("log", true).await.err().map(|it| it.reason));
        }
        // The one that is under way is cut if it outlasts its grace.
        assert!(matches!(*cut, [] | [berth_api::Reason::SandboxPaused]), "{cut:?}");
    };
    tokio::join!(change, calls);

    assert_eq!(shell.ask(WRITE).await, "refused");
    assert_eq!(shell.ask("cat 2> /dev/null <&4; echo $value >&5; cat log").await, "before\nkept");
    assert!(!mapper.store("cheat").await);
    is_strict(&tenant, "box").await;
    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(shell.ask(WRITE).await, "refused");
    is_strict(&tenant, "box").await;
}

#[tokio::test]
async fn later_scopes_hold_for_what_is_open_mapped_or_cached() {
    let tenant = Tenant::new().await;
    let shell = with_files(&tenant, "read_only: [none]").await;
    shell.ask("exec 3>> app/tests/t; cp /bin/busybox app/tests/true; cat answers/a; ls").await;
    let mapper = Mapper::start(&tenant, "app/tests/t").await;
    assert!(mapper.store("judge").await);
    let incarnation = tenant.incarnation("box").await;

    rescope(&tenant, "read_only: [app/tests]").await;
    assert_eq!(shell.ask(WRITE).await, "refused");
    assert!(!mapper.store("cheat").await);
    assert_eq!(tenant.sh("box", "app/tests/true && cat app/tests/t").await, "judge");
    assert_eq!(tenant.incarnation("box").await, incarnation);

    rescope(&tenant, STRICT).await;
    is_strict(&tenant, "box").await;
    assert_eq!(tenant.sh("box", "ls").await, "app");

    rescope(&tenant, "").await;
    assert_eq!(tenant.sh("box", "ls; cat answers/a").await, "answers\napp\n42");
    assert!(mapper.store("freed").await);
    assert_eq!(shell.ask(&format!("{WRITE}; cat app/tests/t")).await, "freed\nx");
}

#[tokio::test]
async fn a_guest_that_cannot_be_saved_is_held_to_a_later_scope_all_the_same() {
    let tenant = Tenant::new().await;
    let shell = with_files(&tenant, "read_only: [none]").await;
    shell.ask("exec 3>> app/tests/t 4< answers/a 5> deleted; rm deleted").await;
    let mapper = Mapper::start(&tenant, "app/tests/t").await;
    assert!(mapper.store("judge").await);

    rescope(&tenant, STRICT).await;
    assert_eq!(shell.ask(&format!("{WRITE}; cat 2> /dev/null <&4")).await, "refused");
    assert!(!mapper.store("cheat").await);
    is_strict(&tenant, "box").await;
}

#[tokio::test]
async fn a_guest_that_cannot_be_saved_for_its_first_scope_is_stopped() {
    let tenant = Tenant::new().await;
    with_files(&tenant, "").await.ask("exec 3> deleted; rm deleted").await;
    set_scope(&tenant, STRICT).await;
    tenant.poll_until("box", State::Stopped).await;
    tenant.start_sandbox("box").await.unwrap();
    is_strict(&tenant, "box").await;
}
