//! An upload costs what is new to its tenant.

use std::collections::BTreeSet;

use berth_api::{limits::MIB, snapshot::v1::Snapshot};

use crate::harness::{Mesh, NO_TIMER, Tenant, noise};

/// The bytes that a snapshot's upload read, and sent.
fn cost(snapshot: Snapshot) -> (u64, u64) {
    let upload = snapshot.durability.unwrap();
    (upload.read_bytes, upload.sent_bytes)
}

#[tokio::test]
async fn an_upload_sends_what_is_new_to_its_tenant_and_shares_nothing_with_another() {
    const SIZE: u64 = 12 * MIB;
    let (mesh, random) = (Mesh::with(&[NO_TIMER]), noise(1, SIZE));
    let (tenant, other) = (Tenant::on(&mesh).await, Tenant::on(&mesh).await);
    for tenant in [&tenant, &other] {
        tenant.await_image("busybox").await;
        tenant.sandbox("box").await;
        tenant.put("box", "random", &random).await;
        let before = tenant.stored_bytes();
        let (read, sent) = cost(tenant.store("box", "first").await);
        assert!(read >= SIZE && (SIZE..SIZE + MIB).contains(&sent), "read {read}, sent {sent}");
        assert!(tenant.stored_bytes() - before >= SIZE);
    }
    let [ours, theirs] = [&tenant, &other].map(|tenant| {
        BTreeSet::from_iter(
            tenant.objects("packs").keys().map(|at| at.file_name().unwrap().to_owned()),
        )
    });
    assert!(ours.is_disjoint(&theirs));
    let before = tenant.stored_bytes();

    // A file that has not changed is not even read, in its volume or in a fork of it.
    tenant.fork_sandbox("snapshots/first", "child", 0, <_>::default()).await.unwrap();
    for sandbox in ["box", "child"] {
        tenant.sh(sandbox, "hostname > note; hostname > /etc/note").await;
        let (read, sent) = cost(tenant.store(sandbox, sandbox).await);
        assert!(read < MIB && (1..MIB / 4).contains(&sent), "{sandbox} read {read}, sent {sent}");
        assert_eq!(
            tenant.read_back(sandbox, "note").await.unwrap().trim_ascii(),
            sandbox.as_bytes()
        );
    }

    // The same bytes, shifted and in a volume that is no relative.
    let shifted = [b"a few bytes more", random.as_slice()].concat();
    tenant.sandbox("stranger").await;
    tenant.put("stranger", "shifted", &shifted).await;
    tenant.sh("stranger", "yes a line that compresses | head -c 4000000 > text").await;
    let (read, sent) = cost(tenant.store("stranger", "shifted").await);
    assert!(read >= SIZE && sent < SIZE / 3, "read {read}, sent {sent}");
    assert!(tenant.stored_bytes() - before < SIZE / 2);
    assert!(tenant.read_back("shifted", "shifted").await.unwrap() == shifted);
}

#[tokio::test]
async fn an_upload_from_a_base_misses_no_kind_of_change() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let script = "mkdir -p a/deep b c; for at in a/deep b c; do echo $at > $at/file; done
                  echo old > one; ln one b/twin; echo same > quiet; touch -d 2001-02-03 quiet";
    tenant.sh("box", script).await;
    tenant.store("box", "before").await;
    let script = "mv a was-a; mv c a; rm b/file; mkdir b/file; echo inside > b/file/in
                  echo new > one; echo SAME > quiet; touch -d 2001-02-03 quiet";
    tenant.sh("box", script).await;
    tenant.store("box", "after").await;

    for (path, before, after) in [
        ("a/deep/file", Some("a/deep"), None),
        ("was-a/deep/file", None, Some("a/deep")),
        ("a/file", None, Some("c")),
        ("c/file", Some("c"), None),
        ("b/file/in", None, Some("inside")),
        ("b/twin", Some("old"), Some("new")),
        ("quiet", Some("same"), Some("SAME")),
    ] {
        for (snapshot, expected) in [("before", before), ("after", after)] {
            let found = tenant.read_back(snapshot, path).await.map(String::from_utf8);
            let found = found.ok().map(Result::unwrap);
            assert_eq!(found.as_deref().map(str::trim), expected, "{path} {snapshot}");
        }
    }
}
