//! Volumes, and with them what all resources share: names, labels, paging, etags and request ids.

use berth_api::{
    Fault, Reason,
    limits::{GIB, MIB},
    scheduler::v1::Sandbox,
    volume::v1::{ListVolumesRequest, Volume},
};

use crate::harness::{Tenant, all, labels, refused};

fn on(volume: &str) -> Sandbox {
    Sandbox { volume: volume.into(), ..Default::default() }
}

#[tokio::test]
async fn a_volume_has_one_writer() {
    let tenant = Tenant::new().await;
    tenant.create_volume("shared", Volume::default()).await.unwrap();
    let ids = ["a", "b", "c", "d"];
    let racers =
        futures::future::join_all(ids.map(|id| tenant.try_sandbox(id, on("shared")))).await;
    let (won, lost): (Vec<_>, Vec<_>) = racers.into_iter().partition(Result::is_ok);
    let [Ok(winner)] = won.as_slice() else { panic!("{won:?}") };
    for loser in lost {
        refused(loser, Reason::VolumeInUse, "\"shared\" is in use by sandbox");
    }
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await, std::slice::from_ref(winner));
    tenant.sh(&winner.name, "echo first > note").await;

    let before = tenant.get_volume("shared").await.unwrap();
    assert_eq!(before.writer, winner.name);
    tenant.stop_sandbox(&winner.name).await.unwrap();
    refused(tenant.try_sandbox("e", on("shared")).await, Reason::VolumeInUse, "shared");
    refused(tenant.delete_volume("shared").await, Reason::VolumeInUse, "shared");

    tenant.delete_sandbox(&winner.name, false).await.unwrap();
    tenant.try_sandbox("e", on("shared")).await.unwrap();
    assert_eq!(tenant.sh("e", "cat note").await, "first");
    assert!(tenant.get_volume("shared").await.unwrap().generation > before.generation);
}

#[tokio::test]
async fn a_fork_has_its_sources_files_and_size_and_then_goes_its_own_way() {
    let tenant = Tenant::new().await;
    tenant.create_volume("first", Volume { size_bytes: GIB, ..Default::default() }).await.unwrap();
    tenant.try_sandbox("box", on("first")).await.unwrap();
    tenant.sh("box", "echo before > file").await;
    let fork = tenant.fork_volume("volumes/first", "second", Volume::default()).await.unwrap();
    assert_eq!(fork.size_bytes, GIB);
    tenant.sh("box", "echo after > file").await;
    assert_eq!(tenant.exported("volumes/first").await["file"], "after\n");

    tenant.delete_sandbox("box", true).await.unwrap();
    assert_eq!(tenant.exported("volumes/second").await["file"], "before\n");
    tenant.await_trees(&[("images", 1), ("volumes", 1)]).await;
    let lineage = all(tenant.list_lineage()).await;
    assert!(lineage[0].automatic && lineage[0].uid == fork.source_snapshot_uid, "{lineage:?}");
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);
}

#[tokio::test]
async fn bad_input_names_its_field_and_makes_nothing() {
    let tenant = Tenant::new().await;
    let long = "x".repeat(64);
    for id in ["", "-x", "a/b", "..", "a b", "naïve", "x'; DROP TABLE volumes; --", "a\0", &long] {
        let fault = refused(
            tenant.create_volume(id, Volume::default()).await,
            Reason::InvalidArgument,
            "name",
        );
        assert_eq!(fault.metadata["field"], "volume_id");
    }
    for size_bytes in [1, MIB - 1, u64::MAX] {
        let asked = Volume { size_bytes, ..Default::default() };
        refused(tenant.create_volume("v", asked).await, Reason::InvalidArgument, "size_bytes");
    }
    for pair in [
        ("", "x"),
        ("a b", "x"),
        ("key", "line\nbreak"),
        ("key", "nul\0"),
        ("key", &long.repeat(5)),
    ] {
        let asked = Volume { labels: labels(&[pair]), ..Default::default() };
        refused(tenant.create_volume("v", asked).await, Reason::InvalidArgument, "labels");
    }
    refused(
        tenant.fork_volume("snapshots/none", "v", Volume::default()).await,
        Reason::NotFound,
        "none",
    );
    assert_eq!(all(tenant.list_volumes(<_>::default())).await, []);
}

#[tokio::test]
async fn pages_hold_each_match_once_while_volumes_come_and_go() {
    let tenant = Tenant::new().await;
    for number in 0..9 {
        let labels = labels(&[("odd", &(number % 2).to_string()), ("note", "it's \"100%\"")]);
        tenant
            .create_volume(&format!("v{number}"), Volume { labels, ..Default::default() })
            .await
            .unwrap();
    }
    let filter = labels(&[("odd", "0"), ("note", "it's \"100%\"")]);
    let mut request = ListVolumesRequest { page_size: 2, labels: filter, ..Default::default() };
    let mut pages = Vec::new();
    loop {
        let page = tenant.raw().volumes().list_volumes(request.clone()).await.unwrap().into_inner();
        let ids: Vec<_> =
            page.volumes.iter().map(|volume| berth_api::name::id_of(&volume.name)).collect();
        tenant.delete_volume(ids[ids.len() - 1]).await.unwrap();
        pages.push(ids.join(" "));
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    assert_eq!(pages, ["v0 v2", "v4 v6", "v8"]);

    request.page_token = "nonsense".into();
    let listed = tenant.raw().volumes().list_volumes(request).await.map_err(Fault::from);
    refused(listed, Reason::InvalidArgument, "page_token");
}

#[tokio::test]
async fn an_update_changes_what_it_names_unless_its_etag_is_stale() {
    let tenant = Tenant::new().await;
    let asked = Volume { labels: labels(&[("a", "1")]), size_bytes: GIB, ..Default::default() };
    let made = tenant.create_volume("v", asked).await.unwrap();
    let change = Volume { labels: <_>::default(), size_bytes: 2 * GIB, ..made.clone() };
    let updated = tenant.update_volume(change.clone(), &["labels"]).await.unwrap();
    assert_eq!((updated.labels.len(), updated.size_bytes), (0, GIB));

    refused(tenant.update_volume(change.clone(), &["size_bytes"]).await, Reason::Conflict, "etag");
    refused(tenant.update_volume(change, &["host"]).await, Reason::InvalidArgument, "host");
    refused(tenant.resize_volume("v", GIB / 2).await, Reason::InvalidArgument, "only be raised");
}

#[tokio::test]
async fn a_request_takes_effect_once() {
    let tenant = Tenant::new().await;
    let create = tenant.with_request_id("create");
    let copies = futures::future::try_join_all(
        [(); 4].map(|()| create.create_volume("v", Volume::default())),
    );
    let copies = copies.await.unwrap();
    assert!(copies.iter().all(|copy| *copy == copies[0]), "{copies:?}");
    refused(create.create_volume("w", Volume::default()).await, Reason::RequestIdReused, "create");
    refused(tenant.create_volume("v", Volume::default()).await, Reason::AlreadyExists, "\"v\"");

    let delete = tenant.with_request_id("delete");
    delete.delete_volume("v").await.unwrap();
    refused(create.create_volume("v", Volume::default()).await, Reason::NotFound, "\"v\"");
    let heir = tenant.create_volume("v", Volume::default()).await.unwrap();
    delete.delete_volume("v").await.unwrap();
    assert_eq!(all(tenant.list_volumes(<_>::default())).await, [heir]);
}
