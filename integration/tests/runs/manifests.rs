//! Manifests, and replays from them.

use berth_api::Reason;
use berth_client::{CreateManifestRequest, Manifest, Sandbox};

use crate::{
    cli::User,
    exec::with_box,
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Tenant, eventually, in_microvms, refused},
};

fn digests(manifest: &Manifest) -> [&str; 2] {
    [&manifest.root_digest, &manifest.volume_digest]
}

#[tokio::test]
async fn a_replay_on_another_host_has_the_same_digests_after_all_else_is_gone() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await.patient();
    let env = [("MODE".to_owned(), "test".to_owned())].into();
    let sandbox = tenant.try_sandbox("box", Sandbox { env, ..Default::default() }).await.unwrap();
    let commit = "a".repeat(40);
    let script = format!(
        "head -c 5000000 /dev/urandom > data; echo installed > /etc/tool; mkdir .git
        echo 'ref: refs/heads/main' > .git/HEAD; echo '{commit} refs/heads/main' > .git/packed-refs"
    );
    tenant.sh("box", &script).await;
    let facts = "sha256sum data; cat /etc/tool; echo $MODE";
    let (expected, manifest) =
        (tenant.sh("box", facts).await, tenant.create_manifest("box").await.unwrap());
    assert_eq!((&manifest.git_commit, &manifest.image_digest), (&commit, &sandbox.image_digest));
    assert!(!manifest.runtime_version.is_empty() && manifest.unpinned.is_empty());

    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_image("busybox").await.unwrap();
    tenant.mesh.collect(false).await;
    tenant.mesh.favour("host-2").await;
    tenant.mesh.destroy("host-1");
    assert_eq!(tenant.replay(manifest.clone(), "again", true).await.unwrap().differences, []);
    assert_eq!(
        (tenant.sh("again", facts).await, tenant.host_of("again").await),
        (expected, "host-2".into())
    );
    // Times are no part of the content. A microVM's root is disks, which every start changes.
    let root_is_same = !in_microvms();
    for (change, same) in [
        ("touch data; cp data copy; mv copy data", [root_is_same, true]),
        ("chmod 600 data", [root_is_same, false]),
        ("chmod 644 data; echo >> /etc/tool", [false, true]),
    ] {
        tenant.sh("again", change).await;
        let changed = tenant.create_manifest("again").await.unwrap();
        assert_eq!(
            [0, 1].map(|at| digests(&changed)[at] == digests(&manifest)[at]),
            same,
            "{change}"
        );
    }
}

#[tokio::test]
async fn what_is_unpinned_changed_edited_or_gone_is_named() {
    let tenant = with_box().await;
    tenant.set_secret("token", "0123456789abcdef").await.unwrap();
    let pinned = "name: coder\negress:\n- { host: api.test, model: small, inject: { header: X-Key, value: '{secret:token}' } }";
    tenant.apply_policy(pinned).await.unwrap();
    let coder = Sandbox { name: "box".into(), policy: "coder".into(), ..Default::default() };
    tenant.update_sandbox(coder, &["policy"]).await.unwrap();
    tenant.create_snapshot("box", "saved", <_>::default()).await.unwrap();
    let strictly =
        || CreateManifestRequest { source: "saved".into(), strict: true, ..Default::default() };
    let manifest = tenant.create_manifest_with(strictly()).await.unwrap();
    assert_eq!(
        (&*manifest.policy, manifest.policy_version, &manifest.secrets[..]),
        ("coder", 1, &["token".to_owned()][..])
    );

    tenant.apply_policy(format!("{pinned}\n- preset: pypi")).await.unwrap();
    refused(
        tenant.create_manifest_with(strictly()).await,
        Reason::NotReproducible,
        "(preset pypi) is open",
    );
    refused(
        tenant.replay(manifest.clone(), "copy", true).await,
        Reason::NotReproducible,
        "policyVersion: 1 -> 2",
    );
    let replayed = tenant.replay(manifest.clone(), "copy", false).await.unwrap();
    assert_eq!(
        Vec::from_iter(replayed.differences.iter().map(|it| &it.field)),
        ["policyVersion", "unpinned"]
    );
    let edited = Manifest { env: [("A".into(), "b".into())].into(), ..manifest.clone() };
    refused(tenant.replay(edited, "other", false).await, Reason::InvalidArgument, "env.A");
    refused(
        Tenant::new().await.replay(manifest.clone(), "other", false).await,
        Reason::NotFound,
        "gone",
    );

    tenant.delete_snapshot("saved").await.unwrap();
    tenant.replay(manifest.clone(), "kept", false).await.unwrap();
    tenant.delete_manifest(&manifest.name).await.unwrap();
    let is_gone = async || {
        let replayed = tenant.replay(manifest.clone(), "kept", false).await;
        replayed.unwrap_err().message.contains(&manifest.snapshot_uid)
    };
    eventually("its files are said to be gone", is_gone).await;
}

#[tokio::test]
async fn the_commands_take_a_manifest_as_people_save_it_and_say_why_runs_differ() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth manifest box --model small --setting temperature=0 > one.json
        (printf '\357\273\277'; sed 's/$/\r/' one.json; echo) > windows.json
        berth replay -f windows.json copy --strict
        berth manifest copy --model small --setting temperature=0 | berth manifest diff one.json - | cut -c-18
        berth exec copy -- touch new
        berth manifest copy --name two --model large > /dev/null
        berth manifest diff one.json two | cut -c-20 | sed 's/berth1:.$/berth1/'
        berth manifest list | wc -l
        berth manifest delete two
        echo '{"nam": 1}' | berth replay -f - other 2>&1 | cut -c-51 || true"#;
    let root = if in_microvms() { "rootDigest: berth1\n" } else { "" };
    let expected = format!(
        "copy\n{root}model: small -> larg\n{root}settings.temperature\nvolumeDigest: berth1\n4\n\
         deleted manifest two\nberth: manifest: -: unrecognized field name 'nam' a\n"
    );
    assert_eq!(User::new().await.ok(script).await, expected);
}
