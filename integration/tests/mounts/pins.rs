//! Pins, with and without versions and copies.

use axum::response::IntoResponse;
use berth_api::{
    Reason,
    mount::v1::{change::Kind, mount::Pinning},
};
use berth_client::MountDriver;
use http::{HeaderMap, Method, StatusCode, Uri};

use super::{Owner, drivers::assert_reads_and_refuses_writes};
use crate::harness::{Shell, all, eventually, objects_in, refused};

const SHOW: &str = "cd /data; grep -r . . | sort | xargs";

impl Owner {
    async fn changes(&self, pin: &str) -> Vec<(String, Kind)> {
        let changes = all(self.diff_mount("data", pin).await.unwrap()).await;
        changes.into_iter().map(|change| (change.key.clone(), change.kind())).collect()
    }

    async fn losses(&self) -> Vec<String> {
        let found = self.verify_mount("data", "").await.unwrap();
        assert_eq!(found.lost, found.losses.len() as u64);
        found.losses.into_iter().map(|loss| format!("{}: {}", loss.key, loss.problem)).collect()
    }

    async fn fill(&self) {
        for key in ["changed", "deleted", "same"] {
            self.put(key, "old").await;
        }
    }

    async fn upset(&self) {
        self.put("added", "new").await;
        self.put("changed", "new").await;
        self.delete("deleted").await;
    }
}

#[tokio::test]
async fn a_pin_reads_as_any_mount_does_on_each_kind_of_store() {
    for owner in [Owner::new(true).await, Owner::for_driver(MountDriver::Gcsfuse).await] {
        owner.put("x/y/z.txt", "deep").await;
        assert_eq!(
            owner.mounted(owner.pinned(Pinning::Versions)).await.choice.unwrap().driver(),
            MountDriver::Pin
        );
        assert_reads_and_refuses_writes(&owner).await;
    }
}

#[tokio::test]
async fn a_pin_shows_what_it_saw_and_stays_valid_after_a_repin() {
    for (versioned, pinning) in [(true, Pinning::Versions), (false, Pinning::Copies)] {
        let owner = Owner::new(versioned).await;
        owner.fill().await;
        let first = owner.create_mount("data", owner.pinned(pinning)).await.unwrap().pin.unwrap();
        assert_eq!(
            (first.objects, first.size_bytes, first.unversioned_objects),
            (3, 9, if versioned { 0 } else { 3 })
        );
        assert_eq!(owner.repin_mount("data").await.unwrap().pin.unwrap().digest, first.digest);
        owner.upset().await;

        let old = "./changed:old ./deleted:old ./same:old";
        assert_eq!(owner.attach("box", "data", "").await.unwrap().mounts[0].pin, first.digest);
        assert_eq!(owner.sh("box", SHOW).await, old);
        assert_eq!(owner.losses().await, [""; 0]);
        let changes = [
            ("added".into(), Kind::Added),
            ("changed".into(), Kind::Modified),
            ("deleted".into(), Kind::Deleted),
        ];
        assert_eq!(owner.changes("").await, changes);

        let second = owner.repin_mount("data").await.unwrap().pin.unwrap();
        let pins = owner.list_pins("data").await.unwrap();
        assert_eq!(
            Vec::from_iter(pins.iter().map(|pin| &pin.digest)),
            [&second.digest, &first.digest]
        );
        assert_eq!(
            (owner.changes("").await, owner.changes(&first.digest).await),
            (vec![], changes.into())
        );
        owner.attach("new", "data", "").await.unwrap();
        assert_eq!(owner.sh("new", SHOW).await, "./added:new ./changed:new ./same:old");
        owner.attach("older", "data", &first.digest[7..19].to_uppercase()).await.unwrap();
        owner.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
        for sandbox in ["older", "child"] {
            assert_eq!(owner.sh(sandbox, SHOW).await, old);
        }
        refused(owner.attach("none", "data", "nothing").await, Reason::NotFound, "no pin");
    }
}

#[tokio::test]
async fn without_versions_a_changed_object_gives_an_error_and_never_other_bytes() {
    const MIB: usize = 1 << 20;
    let owner = Owner::new(false).await;
    owner.fill().await;
    owner.put("large", vec![b'a'; 48 * MIB]).await;
    let mut settings = owner.pinned(Pinning::Versions);
    let source = settings.source.as_mut().unwrap();
    (source.address, source.region) = (source.address.replace("s3:", "r2:"), "us-east-1".into());
    owner.create_mount("data", settings).await.unwrap();
    owner.upset().await;
    owner.attach("box", "data", "").await.unwrap();

    assert_eq!(
        owner.sh("box", "ls /data | xargs; cat /data/same").await,
        "changed deleted large same\nold"
    );
    for key in ["changed", "deleted"] {
        assert!(
            owner.said("box", &format!("cat /data/{key}")).await.contains("Input/output error")
        );
    }
    let shell =
        Shell::start(&owner, "box", "exec 7< /data/large; head -c 1000 <&7 > /tmp/read").await;
    owner.put("large", vec![b'b'; 48 * MIB]).await;
    assert!(shell.ask("cat <&7 2>&1 >> /tmp/read").await.contains("Input/output error"));
    assert_eq!(owner.sh("box", "tr -d a < /tmp/read | wc -c").await, "0");

    let losses = [
        "changed: it has been overwritten",
        "deleted: it has been deleted",
        "large: it has been overwritten",
    ];
    assert_eq!(owner.losses().await, losses);
    owner.await_health("it names a loss", |health| health.problem.contains("cannot be read")).await;
}

#[tokio::test]
async fn copies_are_stored_once_sealed_checked_and_swept() {
    let owner = Owner::new(false).await;
    let data = [vec![b'p'; 1 << 20], b"plain text".into()].concat();
    for key in ["a", "b"] {
        owner.put(key, data.clone()).await;
    }
    for name in ["data", "twin"] {
        owner.create_mount(name, owner.pinned(Pinning::Copies)).await.unwrap();
    }
    let directory = owner.mesh.dev.directory.join("objects/pins.v1").join(&owner.uid);
    let blocks = || Vec::from_iter(objects_in(directory.clone()).into_keys());
    assert_eq!(blocks().len(), 2);
    assert!(
        blocks()
            .iter()
            .all(|path| !std::fs::read(path).unwrap().windows(10).any(|it| it == b"plain text"))
    );

    // They need neither the bucket nor its key.
    owner.put("c", "only in the twin").await;
    owner.repin_mount("twin").await.unwrap();
    owner.delete_secret("key").await.unwrap();
    owner.delete_mount("twin").await.unwrap();
    eventually("the twin's own block goes", async || blocks().len() == 2).await;
    owner.attach("box", "data", "").await.unwrap();
    assert_eq!(owner.sh("box", "tail -c 10 /data/b").await, "plain text");

    std::fs::write(&blocks()[0], "damage").unwrap();
    assert_eq!(
        owner.losses().await,
        ["a: its copy is missing or damaged", "b: its copy is missing or damaged"]
    );
    owner.delete_sandbox("box", true).await.unwrap();
    owner.delete_mount("data").await.unwrap();
    eventually("all go", async || blocks().is_empty()).await;
}

/// Serves `store` as it is seen with a key that may make no request with `parameter`.
async fn forbidding(parameter: &'static str, store: String) -> String {
    let answer = move |uri: Uri, method: Method, headers: HeaderMap| async move {
        let mut pairs = uri.query().unwrap_or_default().split('&');
        if pairs.any(|pair| pair.split('=').next() == Some(parameter)) {
            return (StatusCode::FORBIDDEN, "<Error><Code>AccessDenied</Code></Error>")
                .into_response();
        }
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let sent = client.request(method, format!("{store}{uri}")).headers(headers).send().await;
        http::Response::from(sent.unwrap()).map(axum::body::Body::new)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    endpoint
}

#[tokio::test]
async fn a_key_that_may_not_list_or_read_versions_pins_without_them() {
    let owner = Owner::new(true).await;
    owner.fill().await;
    for (mount, parameter) in [("unlisted", "versions"), ("unread", "versionId")] {
        let mut settings = owner.pinned(Pinning::Versions);
        let source = settings.source.as_mut().unwrap();
        source.endpoint = forbidding(parameter, source.endpoint.clone()).await;
        let pin = owner.create_mount(mount, settings).await.unwrap().pin.unwrap();
        assert_eq!((pin.objects, pin.unversioned_objects), (3, 3));
        assert_eq!(owner.verify_mount(mount, "").await.unwrap().lost, 0);
    }
}
