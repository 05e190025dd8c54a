use berth_api::file::v1::file_event::Kind::{self, Created, Modified, Removed, Watching};
use berth_client::{FileEvent, Items, Reason, Source};
use futures::TryStreamExt;

use crate::{exec::with_box, harness::refused};

/// Reads events up to this one, and returns the paths of those before it.
async fn until(events: &mut Items<FileEvent>, kind: Kind, path: &str) -> Vec<String> {
    let mut earlier = Vec::new();
    loop {
        let event = events.try_next().await.unwrap().expect("the watch goes on");
        if event.kind() == kind && event.path == path {
            return earlier;
        }
        earlier.push(String::from_utf8_lossy(&event.path).into());
    }
}

#[tokio::test]
async fn a_watch_sees_changes_and_new_directories_only_if_recursive() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    let mut deep = files.watch("", true).await.unwrap();
    let mut shallow = files.watch("", false).await.unwrap();
    assert_eq!(deep.try_next().await.unwrap().unwrap().kind(), Watching);
    for (script, kind, path) in [
        ("mkdir -p a/b; touch a/b/f", Created, "a/b/f"),
        ("echo more >>a/b/f", Modified, "a/b/f"),
        ("mv a/b a/c", Created, "a/c"),
        ("rm a/c/f", Removed, "a/c/f"),
        ("touch last", Created, "last"),
    ] {
        tenant.sh("box", script).await;
        until(&mut deep, kind, &format!("/workspace/{path}")).await;
    }
    let mut seen = until(&mut shallow, Created, "/workspace/last").await;
    seen.dedup();
    assert_eq!(seen, ["/workspace", "/workspace/a"]);
    refused(files.watch("gone", false).await.map(drop), Reason::FileNotFound, "gone");
}

#[tokio::test]
async fn a_watched_file_is_still_watched_after_an_upload_replaces_it() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    tenant.sh("box", "touch note").await;
    let mut events = files.watch("note", false).await.unwrap();
    files.write("note", Source::bytes("new"), None).await.unwrap();
    tenant.sh("box", "touch other; rm note").await;
    let earlier = until(&mut events, Removed, "/workspace/note").await;
    assert!(
        earlier.len() > 1 && earlier.iter().all(|path| path == "/workspace/note"),
        "{earlier:?}"
    );
}
