use berth_api::file::v1::{ListDirectoryRequest, file_info::Kind};
use berth_client::{Reason, Source};
use futures::TryStreamExt;
use rustix::io::Errno;

use super::fails_with;
use crate::{exec::with_box, harness::refused};

#[tokio::test]
async fn stat_describes_each_kind_and_follows_a_link_only_if_asked() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    let script = "mkdir -p d/e; printf 12345 >d/f; printf 12 >d/e/g; chmod 640 d/f; chown 7:8 d/f; \
                  touch -d @1000000000 d/f; ln -s d/f link; ln -s gone dangling; mkfifo /tmp/pipe";
    tenant.sh("box", script).await;

    let file = files.stat("link", true).await.unwrap();
    assert_eq!((file.kind(), file.size_bytes, file.mode), (Kind::File, 5, 0o640));
    assert_eq!((file.uid, file.gid, file.modify_time.unwrap().seconds), (7, 8, 1_000_000_000));
    let link = files.stat("link", false).await.unwrap();
    assert_eq!((link.kind(), &*link.link_target), (Kind::Symlink, &b"d/f"[..]));
    assert_eq!(files.stat("d", false).await.unwrap().kind(), Kind::Directory);
    assert_eq!(files.stat("/tmp/pipe", false).await.unwrap().kind(), Kind::Other);
    assert_eq!(files.total_size("d").await, Ok(7));
    refused(files.stat("dangling", true).await, Reason::FileNotFound, "dangling");
    // Reading it would wait for a writer for ever.
    refused(files.read_to_vec("/tmp/pipe").await, Reason::FileError, "pipe");
}

#[tokio::test]
async fn pages_of_a_directory_neither_skip_nor_repeat_while_it_changes() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    tenant.sh("box", "seq 1000 1249 | xargs touch").await;
    let page = async |page_size, page_token| {
        let request =
            ListDirectoryRequest { sandbox: "box".into(), page_size, page_token, ..<_>::default() };
        tenant.raw().files().list_directory(request).await.unwrap().into_inner()
    };
    let expected: Vec<_> = (1000..1250).map(|n| format!("/workspace/{n}")).collect();
    let all: Vec<_> = files.list(".").map_ok(|file| file.path).try_collect().await.unwrap();
    assert_eq!(all, expected);

    let first = page(0, String::new()).await;
    tenant.sh("box", "rm 100? 1099").await;
    let rest = page(1000, first.next_page_token).await;
    assert_eq!((first.files.len(), &*rest.next_page_token), (100, ""));
    assert!(rest.files.iter().map(|file| &file.path).eq(&expected[100..]));
    fails_with(files.list("1200").try_next().await, Errno::NOTDIR);
}

#[tokio::test]
async fn paths_are_bytes() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    files.write(b"\xfe/a \n\xff", Source::bytes("odd"), None).await.unwrap();
    files.rename(b"\xfe/a \n\xff", b"\xfe/-\xfd", false).await.unwrap();
    assert_eq!(tenant.sh("box", r#"cat "$(printf '\376/-\375')""#).await, "odd");
    let listed: Vec<_> = files.list(b"\xfe").map_ok(|file| file.path).try_collect().await.unwrap();
    assert_eq!(listed, [&b"/workspace/\xfe/-\xfd"[..]]);
}

#[tokio::test]
async fn making_a_directory_makes_its_parents_and_leaves_one_that_exists() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    assert_eq!(files.make_directory("a/b/c", Some(0o777)).await.unwrap().mode, 0o777);
    assert_eq!(files.make_directory("a/b/c", Some(0o700)).await.unwrap().mode, 0o777);
    refused(files.make_directory("/etc/passwd", None).await, Reason::FileExists, "/etc/passwd");
    fails_with(files.make_directory("/etc/passwd/below", None).await, Errno::NOTDIR);
}

#[tokio::test]
async fn a_move_replaces_only_if_asked_and_takes_effect_once() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    tenant.sh("box", "echo a >a; echo b >b").await;
    refused(files.rename("a", "b", false).await, Reason::FileExists, "/workspace/b");
    refused(files.rename("gone", "c", false).await, Reason::FileNotFound, "gone");
    fails_with(files.rename("a", "/scratch/a", false).await, Errno::XDEV);
    for _ in 0..2 {
        tenant.with_request_id("move").files("box").rename("a", "b", true).await.unwrap();
    }
    assert_eq!(tenant.sh("box", "ls; cat b").await, "b\na");
}

#[tokio::test]
async fn a_removal_recurses_only_if_asked_follows_no_link_and_takes_effect_once() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    tenant
        .sh("box", "mkdir -p kept d/e; touch kept/f; ln -s ../kept d/link; ln -s kept link")
        .await;
    fails_with(files.remove("d", false).await, Errno::NOTEMPTY);
    files.remove("link", true).await.unwrap();
    refused(files.remove("link", false).await, Reason::FileNotFound, "link");
    refused(files.remove("", true).await, Reason::InvalidArgument, "path");

    let once = tenant.with_request_id("remove").files("box");
    once.remove("d", true).await.unwrap();
    tenant.sh("box", "mkdir d").await;
    once.remove("d", true).await.unwrap();
    assert_eq!(tenant.sh("box", "find * | xargs").await, "d kept kept/f");
}
