use std::{path::Path, time::SystemTime};

use berth_api::{
    Reason,
    policy::v1::{RecoverRegionResponse, finding::Kind},
    scheduler::v1::host::State,
};
use berth_client::Sandbox;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Regions, everything};
use crate::harness::{Mesh, NO_TIMER, SHORT_LEASE, Tenant, eventually, refused, sql};

const SERVICES: [&str; 6] = ["gateway", "scheduler", "volume", "snapshot", "data-mount", "policy"];

struct Backup {
    file: NamedTempFile,
    time: SystemTime,
}

async fn postgres(mesh: &Mesh, program: &str, options: &[&str], file: &Path) {
    let mut command = Command::new(program);
    command.arg("--dbname").arg(mesh.dev.manifest.database_url()).args(options).arg(file);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

impl Backup {
    async fn of(mesh: &Mesh) -> Self {
        let (file, time) = (NamedTempFile::new().unwrap(), SystemTime::now());
        postgres(mesh, "pg_dump", &["--format=custom", "--file"], file.path()).await;
        Self { file, time }
    }

    async fn restore(&self, mesh: &Mesh) {
        SERVICES.iter().for_each(|service| mesh.take_down(service));
        sql(mesh, "DROP SCHEMA scheduler, volume, snapshot, data_mount, policy CASCADE").await;
        postgres(mesh, "pg_restore", &["--single-transaction"], self.file.path()).await;
        SERVICES.iter().for_each(|service| mesh.bring_up(service));
        // A recovery answers without the services that are still starting, and lists them as failed.
        for service in SERVICES {
            mesh.await_service(service).await;
        }
    }

    async fn recover(&self, mesh: &Mesh) -> RecoverRegionResponse {
        let mut done = None;
        eventually("it recovers", async || {
            done = mesh.admin().recover_region(self.time).await.ok();
            done.is_some()
        })
        .await;
        done.unwrap()
    }
}

fn found(done: &RecoverRegionResponse, tenant: &str, kind: Kind) -> Vec<String> {
    let findings = done.findings.iter().filter(|it| it.tenant == tenant && it.kind() == kind);
    let mut resources = Vec::from_iter(findings.map(|it| it.resource.clone()));
    resources.sort();
    resources
}

#[tokio::test]
async fn a_restored_database_catches_up_with_its_bucket_and_nothing_that_was_over_comes_back() {
    let mesh = Mesh::pair(&[NO_TIMER, SHORT_LEASE]);
    let (tenant, deleted) = (Tenant::on_first_of(&mesh).await.patient(), Tenant::on(&mesh).await);
    mesh.favour("host-1").await;
    tenant.await_image("busybox").await;
    for name in ["box", "over"] {
        tenant.sandbox(name).await;
        tenant.sh(name, "echo early > file").await;
        tenant.store(name, name).await;
    }
    let backup = Backup::of(&mesh).await;

    mesh.admin().delete_tenant(&deleted.id, true).await.unwrap();
    tenant.delete_sandbox("over", true).await.unwrap();
    tenant.delete_snapshot("over").await.unwrap();
    let newcomer = Tenant::on(&mesh).await;
    newcomer.await_image("busybox").await;
    tenant.sandbox("new").await;
    tenant.sh("new", "echo new > file").await;
    tenant.stop_sandbox_durably("new").await.unwrap();
    for round in ["later", "last"] {
        tenant.sh("box", &format!("echo {round} > file")).await;
        tenant.stop_sandbox_durably("box").await.unwrap();
        tenant.start_sandbox("box").await.unwrap();
        tenant.store("box", round).await;
    }
    mesh.collect(false).await;
    let forgotten = tenant.point_of("box").await.unwrap().generation;
    tenant.sh("box", "echo old writer > file").await;
    mesh.take_down("host-1");
    mesh.destroy("host-2");

    backup.restore(&mesh).await;
    eventually("it collects", async || mesh.admin().collect_garbage(false, "").await.is_ok()).await;
    let done = backup.recover(&mesh).await;
    let mut recovered = found(&done, &tenant.id, Kind::Recovered);
    // A point that a snapshot has replaced may not have been let go of yet.
    recovered.retain(|name| !name.starts_with("snapshots/box-recovered-"));
    let [last, later, salvaged] = &recovered[..] else { panic!("{done:#?}") };
    assert_eq!([last, later], ["snapshots/last", "snapshots/later"]);
    assert_eq!(tenant.read_back(later, "file").await.unwrap(), b"later\n");
    assert_eq!(tenant.read_back(salvaged, "file").await.unwrap(), b"new\n");
    assert_eq!(found(&done, &tenant.id, Kind::Advanced), ["volumes/box"]);
    assert_eq!(found(&done, &tenant.id, Kind::Deleted), ["snapshots/over"]);
    assert_eq!(found(&done, &tenant.id, Kind::Empty), ["volumes/over"]);
    assert_eq!(found(&done, &tenant.id, Kind::Gap), [""]);
    assert_eq!(found(&done, &deleted.id, Kind::Deleted), [""]);
    assert!(found(&done, "", Kind::Left).contains(&format!("tenants/{}", newcomer.uid)));
    refused(deleted.get_tenant("").await, Reason::BadToken, "");
    refused(tenant.get_snapshot("over").await, Reason::NotFound, "over");
    let again = backup.recover(&mesh).await;
    assert!(
        again.findings.iter().all(|it| matches!(it.kind(), Kind::Gap | Kind::Left)),
        "{again:#?}"
    );
    let time = prost_types::Timestamp::from(backup.time);
    let script = format!(
        "BERTH_TOKEN={} berth region recover --backup-time {time} | tr -s ' '",
        mesh.dev.manifest.admin_token
    );
    let said = String::from_utf8(tenant.shell(&script).output().await.unwrap().stdout).unwrap();
    for row in [
        "TENANT FINDING RESOURCE DETAIL\n".into(),
        format!("\n{} gap - its ledger and logs may lack", tenant.id),
        format!("\n- left tenants/{} it was made after the backup", newcomer.uid),
    ] {
        assert!(said.contains(&row), "{said}");
    }
    assert_eq!(tenant.verify_events("box", "").await.unwrap().gaps, 1);

    mesh.bring_up("host-2");
    mesh.await_host("host-2", State::Ready).await;
    mesh.uncordon("host-2").await;
    tenant.await_running_on("box", "host-2").await;
    assert_eq!(tenant.sh("box", "cat file").await, "last");
    tenant.fork_sandbox(salvaged, "new", 0, <_>::default()).await.unwrap();
    assert_eq!(tenant.sh("new", "cat file").await, "new");
    tenant.delete_sandbox("over", true).await.unwrap();

    // The host that was overlooked has a generation that the backup had not reached.
    mesh.bring_up("host-1");
    eventually("its sandbox is ended", async || mesh.instances_on("host-1").is_empty()).await;
    tenant.store("box", "after").await;
    assert!(tenant.point_of("box").await.unwrap().generation > forgotten);
    assert_eq!(tenant.read_back("after", "file").await.unwrap(), b"last\n");
    let skipped = mesh.admin().collect_garbage(false, "").await.unwrap().skipped;
    assert_eq!(Vec::from_iter(skipped.iter().map(|it| &it.tenant_uid)), [&newcomer.uid]);
    mesh.assert_undamaged().await;
    assert!(!newcomer.key_and_data().is_empty());
}

#[tokio::test]
async fn a_restored_region_learns_from_its_peer_what_was_revoked_and_what_has_moved() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(everything()).await;
    let leaked = eu.create_key("", "leaked", <_>::default()).await.unwrap().token;
    for name in ["moved", "kept"] {
        eu.create_volume(name, <_>::default()).await.unwrap();
        eu.create_snapshot(&format!("volumes/{name}"), name, <_>::default()).await.unwrap();
        eu.await_durable(name).await;
    }
    regions.settle().await;
    let backup = Backup::of(&regions.eu).await;
    eu.delete_key("leaked").await.unwrap();
    eu.add_note("kept", "forgotten").await.unwrap();
    us.promote_volume("moved", false).await.unwrap();
    regions.settle().await;

    regions.eu.destroy("host-1");
    backup.restore(&regions.eu).await;
    regions.cut();
    let done = backup.recover(&regions.eu).await;
    assert!(done.incomplete && found(&done, "", Kind::Failed) == ["regions/us"], "{done:#?}");
    regions.heal();
    eventually("it is complete", async || !backup.recover(&regions.eu).await.incomplete).await;
    regions.eu.bring_up("host-1");
    regions.settle().await;
    let revoked = eu.with_token(&leaked).unwrap();
    eventually("the key is revoked", async || revoked.get_tenant("").await.is_err()).await;
    refused(eu.get_volume("moved").await, Reason::WrongRegion, "us");
    let copies = "SELECT count(*) FROM volume.copies WHERE id = 'kept' AND NOT dropped";
    assert_eq!(sql(&regions.us, copies).await, "1");

    let note = eu.add_note("kept", "since").await.unwrap();
    regions.settle().await;
    us.promote_volume("kept", true).await.unwrap();
    us.verify_events("kept", &note.hash).await.unwrap();
    us.try_sandbox("box", Sandbox { volume: "kept".into(), ..<_>::default() }).await.unwrap();
}
