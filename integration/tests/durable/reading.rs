//! Reading a snapshot with no sandbox.

use berth_api::{Reason, common::v1::durability, file::v1::file_info::Kind, limits::MIB};
use futures::TryStreamExt;

use crate::{
    exec::with_box,
    harness::{all, in_microvms, noise, refused},
};

#[tokio::test]
async fn an_upload_follows_unasked_and_then_any_file_or_directory_is_read_with_no_sandbox() {
    let (tenant, random) = (with_box().await, noise(1, 3 * MIB));
    tenant.put("box", "random", &random).await;
    let script = "mkdir many; cd many; touch $(seq 1000 2099); cd ..; echo package > /etc/installed
                  ln -s /etc link; echo owned > owned; chown 7:8 owned; chmod 640 owned";
    tenant.sh("box", script).await;
    let early = tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    assert_ne!(early.durability.unwrap().state(), durability::State::Unspecified);
    tenant.delete_sandbox("box", true).await.unwrap();

    let done = tenant.await_durable("saved").await.durability.unwrap();
    assert_eq!((done.state(), &*done.error), (durability::State::Durable, ""));
    assert!(done.durable_time.is_some());
    assert_eq!(tenant.get_snapshot("saved").await.unwrap().durability, Some(done));

    for path in ["random", "/workspace/random"] {
        assert!(tenant.read_back("saved", path).await.unwrap() == random, "{path}");
    }
    match tenant.read_back("saved", "/etc/installed").await {
        read if in_microvms() => drop(refused(read, Reason::FileError, "only /workspace")),
        read => assert_eq!(read.unwrap(), b"package\n"),
    }
    for (offset, limit, end) in [(MIB - 5, MIB, 2 * MIB - 5), (3 * MIB - 5, 100, 3 * MIB)] {
        let part =
            all(tenant.read_snapshot_file_range("saved", "random", offset, limit).await.unwrap());
        assert!(part.await.concat() == random[offset as usize..end as usize], "from {offset}");
    }
    refused(tenant.read_back("saved", "gone").await, Reason::FileNotFound, "gone");
    for not_a_file in ["many", "link", "link/installed"] {
        let fault = tenant.read_back("saved", not_a_file).await.unwrap_err();
        assert!(matches!(fault.reason, Reason::FileError | Reason::FileNotFound), "{fault:?}");
    }

    let top = all(tenant.list_snapshot_directory("saved", "/workspace")).await;
    let [link, many, owned, big] = top.as_slice() else { panic!("{top:?}") };
    assert_eq!((link.kind(), &*link.link_target), (Kind::Symlink, &b"/etc"[..]));
    assert_eq!((many.kind(), big.kind(), big.size_bytes), (Kind::Directory, Kind::File, 3 * MIB));
    assert_eq!((owned.uid, owned.gid, owned.mode), (7, 8, 0o640));
    // More than the largest page.
    let listed = all(tenant.list_snapshot_directory("saved", "many")).await;
    assert_eq!(listed.len(), 1100);
    for (entry, number) in listed.iter().zip(1000..) {
        assert!(entry.path.ends_with(number.to_string().as_bytes()), "{entry:?} is not {number}");
    }
    let missing = tenant.list_snapshot_directory("saved", "gone").try_next().await;
    refused(missing, Reason::FileNotFound, "gone");
}
