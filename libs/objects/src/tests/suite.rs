//! What every back end must do.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{assert_is, keys, noise};
use crate::{Error, LARGEST_OBJECT, Object, Store};

/// The store must be empty.
pub async fn all(store: &dyn Store) {
    assert_eq!(keys(store, "").await.unwrap(), [""; 0]);
    round_trips(store).await;
    ranges(store).await;
    missing_objects(store).await;
    creates(store).await;
    racing_creates(store).await;
    replacing_is_atomic(store).await;
    bad_keys(store).await;
    listings(store).await;
    paging(store).await;
    largest_object(store).await;
}

pub async fn round_trips(store: &dyn Store) {
    let every_byte = Bytes::from_iter((0..=255).chain(*b"\r\n--\r\n\r\n"));
    for data in [noise(3 << 20), Bytes::new(), noise(1), every_byte] {
        store.put("trip/A-z_0.9", data.clone()).await.unwrap();
        assert!(store.get("trip/A-z_0.9").await.unwrap() == data, "of {} bytes", data.len());
    }
    let longest = format!("trip/{}/{}", "a".repeat(255), "b".repeat(251));
    store.put(&longest, "long".into()).await.unwrap();
    assert_eq!(store.get(&longest).await.unwrap(), "long");
}

pub async fn ranges(store: &dyn Store) {
    store.put("range/digits", "0123456789".into()).await.unwrap();
    for (start, end, expected) in [
        (0, 10, "0123456789"),
        (0, 1, "0"),
        (3, 7, "3456"),
        (9, 10, "9"),
        (7, 100, "789"),
        (2, u64::MAX, "23456789"),
        (4, 4, ""),
        (7, 3, ""),
    ] {
        let data = store.get_range("range/digits", Range { start, end }).await.unwrap();
        assert_eq!(data, expected, "{start}..{end}");
    }
}

async fn missing_objects(store: &dyn Store) {
    store.put("miss/directory/short", "short".into()).await.unwrap();
    store.put("miss/empty", Bytes::new()).await.unwrap();
    for range in [5..6, 100..200, u64::MAX - 1..u64::MAX] {
        assert_eq!(store.get_range("miss/directory/short", range).await.unwrap(), "");
    }
    for range in [0..1, 1..2] {
        assert_eq!(store.get_range("miss/empty", range).await.unwrap(), "");
    }

    store.delete("miss/empty").await.unwrap();
    for key in ["miss/empty", "miss/never/there", "miss/directory", "miss/directory/short/below"] {
        assert_is(&store.get(key).await.unwrap_err(), Error::NotFound);
        assert_is(&store.get_range(key, 0..1).await.unwrap_err(), Error::NotFound);
        assert_is(&store.get_range(key, 0..0).await.unwrap_err(), Error::NotFound);
        store.delete(key).await.unwrap();
    }
    assert_eq!(keys(store, "miss/").await.unwrap(), ["miss/directory/short"]);
}

async fn creates(store: &dyn Store) {
    assert!(store.create("create/one", "first".into()).await.unwrap());
    for data in ["second".into(), Bytes::new(), noise(8 << 20)] {
        assert!(!store.create("create/one", data).await.unwrap());
    }
    assert_eq!(store.get("create/one").await.unwrap(), "first");
    store.delete("create/one").await.unwrap();
    assert!(store.create("create/one", "third".into()).await.unwrap());
}

async fn racing_creates(store: &dyn Store) {
    for round in 0..10 {
        let key = format!("race/{round}/key");
        let racers = (0..12).map(|racer| store.create(&key, vec![racer; 20_000].into()));
        let won = try_join_all(racers).await.unwrap();
        let winners = Vec::from_iter((0..12).filter(|&racer| won[usize::from(racer)]));
        assert_eq!(winners.len(), 1, "{winners:?}");
        assert!(store.get(&key).await.unwrap() == vec![winners[0]; 20_000]);
    }
}

async fn replacing_is_atomic(store: &dyn Store) {
    let versions = [noise(700_000), noise(300_000)];
    store.put("atomic/key", versions[0].clone()).await.unwrap();
    let write = async {
        for version in versions.iter().cycle().take(20) {
            store.put("atomic/key", version.clone()).await.unwrap();
        }
    };
    let read = async {
        loop {
            assert!(versions.contains(&store.get("atomic/key").await.unwrap()));
        }
    };
    tokio::select! { () = write => {}, () = read => {} }
}

async fn bad_keys(store: &dyn Store) {
    let before = keys(store, "").await.unwrap();
    let (name, key) = ("a".repeat(256), "a/".repeat(256) + "a");
    let bad = ["/a", "a//b", ".", "..", "../a", "a/../b", ".staging/a", "a b", "a?b", "a%2Fb"];
    for key in bad.into_iter().chain(["a\\b", "a\0", "é", &name, &key]) {
        assert_is(&keys(store, &format!("{key}/")).await.unwrap_err(), Error::Invalid);
    }
    for key in bad.into_iter().chain(["", "a/", "a\0", &name, &key]) {
        assert_is(&store.put(key, "x".into()).await.unwrap_err(), Error::Invalid);
        assert_is(&store.create(key, "x".into()).await.unwrap_err(), Error::Invalid);
        assert_is(&store.get(key).await.unwrap_err(), Error::Invalid);
        assert_is(&store.get_range(key, 0..1).await.unwrap_err(), Error::Invalid);
        assert_is(&store.delete(key).await.unwrap_err(), Error::Invalid);
    }
    for prefix in ["/", "trip"] {
        assert_is(&keys(store, prefix).await.unwrap_err(), Error::Invalid);
    }
    assert_eq!(keys(store, "").await.unwrap(), before);
}

async fn listings(store: &dyn Store) {
    let all = ["list/a-b", "list/a/b/c", "list/a/d", "list/ab/e", "lists/f"];
    for key in all {
        store.put(key, key.into()).await.unwrap();
    }
    let mut objects: Vec<_> = store.list("list/").try_collect().await.unwrap();
    objects.sort();
    assert_eq!(objects, all.map(|key| Object { key: key.into(), size: key.len() as u64 })[..4]);
    assert_eq!(keys(store, "list/a/").await.unwrap(), all[1..3]);
    for prefix in ["list/none/", "list/a-b/"] {
        assert_eq!(keys(store, prefix).await.unwrap(), [""; 0]);
    }
    let everything = keys(store, "").await.unwrap();
    assert!(all.iter().all(|key| everything.iter().any(|listed| listed == key)));
}

async fn paging(store: &dyn Store) {
    let all = Vec::from_iter((0..1030).map(|number| format!("page/{number:04}")));
    let puts = stream::iter(&all).map(|key| store.put(key, Bytes::new())).buffer_unordered(16);
    puts.try_collect::<()>().await.unwrap();
    assert_eq!(keys(store, "page/").await.unwrap(), all);

    // Deleting what has been listed must not make the listing skip anything.
    let deletes = store.list("page/").map_ok(async |object| store.delete(&object.key).await);
    deletes.try_buffer_unordered(16).try_collect::<()>().await.unwrap();
    assert_eq!(keys(store, "page/").await.unwrap(), [""; 0]);
}

async fn largest_object(store: &dyn Store) {
    let too_large = noise(LARGEST_OBJECT as usize + 1);
    assert_is(&store.put("large/one", too_large.clone()).await.unwrap_err(), Error::Invalid);
    assert_is(&store.create("large/one", too_large.clone()).await.unwrap_err(), Error::Invalid);
    assert!(store.create("large/one", too_large.slice(1..)).await.unwrap());
    assert!(store.get("large/one").await.unwrap() == too_large.slice(1..));
}
