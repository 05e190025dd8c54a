use berth_api::{Reason, policy::v1 as policy};
use berth_client::{Client, Residency};

use super::{Regions, TOKEN, connect, everything, settle, waiting};
use crate::harness::{Tenant, all, eventually, labels, refused, sql};

async fn is_refused(client: &Client) -> bool {
    client.get_tenant("").await.is_err_and(|fault| fault.reason == Reason::BadToken)
}

#[tokio::test]
async fn either_region_changes_keys_policies_and_secrets_alone_and_the_later_change_stays() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(Vec::new()).await;
    let rules = |host: &str| format!("name: coder\negress: [{{ host: {host} }}]");
    eu.apply_policy(rules("first.test")).await.unwrap();
    eu.apply_policy("name: unused").await.unwrap();
    eu.set_secret("token", "first").await.unwrap();
    let leaked = eu.create_key("", "leaked", <_>::default()).await.unwrap().token;
    regions.settle().await;
    let (there, here) =
        (us.get_policy("coder").await.unwrap(), eu.get_policy("coder").await.unwrap());
    assert_eq!((there.uid, there.egress), (here.uid, here.egress));
    us.with_token(&leaked).unwrap().get_secret("token").await.unwrap();
    refused(us.get_image("busybox").await, Reason::NotFound, "busybox");

    regions.cut();
    eu.apply_policy(rules("earlier.test")).await.unwrap();
    us.apply_policy(rules("later.test")).await.unwrap();
    us.delete_key("leaked").await.unwrap();
    eu.delete_secret("token").await.unwrap();
    eu.delete_policy("unused").await.unwrap();
    let new = us.create_key("", "new", <_>::default()).await.unwrap().token;
    eventually("the backlog says why it waits", async || {
        waiting(&eu)
            .await
            .iter()
            .any(|it| it.part == "accounts" && it.pending == 3 && !it.error.is_empty())
    })
    .await;
    let metrics =
        format!("http://{}/metrics", regions.eu.dev.manifest.processes["policy"].metrics.unwrap());
    let metrics = reqwest::get(metrics).await.unwrap().text().await.unwrap();
    assert!(metrics.contains("berth_replication_pending{peer=\"us\"} 3"), "{metrics}");

    regions.heal();
    regions.settle().await;
    for side in [&eu, &us] {
        assert_eq!(side.get_policy("coder").await.unwrap().egress[0].host, "later.test");
        refused(side.get_policy("unused").await, Reason::NotFound, "unused");
        refused(side.get_secret("token").await, Reason::NotFound, "token");
        eventually("the key is revoked", async || {
            is_refused(&side.with_token(&leaked).unwrap()).await
        })
        .await;
        side.with_token(&new).unwrap().get_tenant("").await.unwrap();
    }

    refused(
        regions.us.admin().delete_tenant(&eu.id, false).await,
        Reason::TenantNotEmpty,
        "several regions",
    );
    regions.us.admin().delete_tenant(&eu.id, true).await.unwrap();
    eventually("it is deleted where it was made", async || is_refused(&eu).await).await;
    eventually("its files are destroyed there", async || eu.key_and_data().is_empty()).await;
    regions.settle().await;
}

#[tokio::test]
async fn a_region_that_has_not_heard_that_it_is_left_out_neither_returns_nor_deletes_the_tenant() {
    let regions = Regions::start();
    let (changed, deleted) = (regions.tenant(Vec::new()).await, regions.tenant(Vec::new()).await);
    let alone = Some(Residency { regions: vec!["eu".into()], replicate: Vec::new() });
    regions.cut();
    for (eu, _) in [&changed, &deleted] {
        let new =
            policy::Tenant { name: eu.id.clone(), residency: alone.clone(), ..<_>::default() };
        regions.eu.admin().update_tenant(new, &["residency"]).await.unwrap();
    }
    let labels = labels(&[("later", "change")]);
    let new = policy::Tenant { name: changed.0.id.clone(), labels, ..<_>::default() };
    regions.us.admin().update_tenant(new, &["labels"]).await.unwrap();
    regions.us.admin().delete_tenant(&deleted.0.id, true).await.unwrap();

    regions.heal();
    regions.settle().await;
    for (eu, us) in [&changed, &deleted] {
        assert_eq!(eu.get_tenant("").await.unwrap().residency, alone);
        eventually("its key works there no more", async || is_refused(us).await).await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn among_three_regions_a_later_change_of_labels_undoes_no_change_of_residency() {
    let ([eu, us, ap], [_to_eu, to_us, _to_ap]) = connect(["eu", "us", "ap"], &[]);
    let tenant = Tenant::on(&eu).await;
    let (in_us, in_ap) = (tenant.at(&us), tenant.at(&ap));
    let allow = async |names: &[&str]| {
        let regions = names.iter().map(|&it| it.into()).collect();
        let residency = Some(Residency { regions, replicate: Vec::new() });
        let new = policy::Tenant { name: tenant.id.clone(), residency, ..<_>::default() };
        eu.admin().update_tenant(new, &["residency"]).await.unwrap().residency
    };
    for names in [&["eu", "us"][..], &["ap", "eu", "us"]] {
        let allowed = allow(names).await;
        settle(&[&eu, &us, &ap]).await;
        eventually("its key works in us", async || in_us.get_tenant("").await.is_ok()).await;
        assert_eq!(in_us.get_tenant("").await.unwrap().residency, allowed);
    }
    eventually("its key works in ap", async || in_ap.get_tenant("").await.is_ok()).await;

    to_us.cut_after(0);
    let without_ap = allow(&["eu", "us"]).await;
    let later = labels(&[("later", "change")]);
    let new = policy::Tenant { name: tenant.id.clone(), labels: later.clone(), ..<_>::default() };
    us.admin().update_tenant(new, &["labels"]).await.unwrap();
    eventually("eu hears of it", async || tenant.get_tenant("").await.unwrap().labels == later)
        .await;
    to_us.heal();
    settle(&[&eu, &us, &ap]).await;
    for side in [&tenant, &in_us] {
        let found = side.get_tenant("").await.unwrap();
        assert_eq!((&found.residency, &found.labels), (&without_ap, &later));
    }
    eventually("its key works in ap no more", async || is_refused(&in_ap).await).await;
}

#[tokio::test]
async fn nothing_of_a_tenants_reaches_a_region_that_it_may_not_use() {
    let regions = Regions::start();
    let (admin, resident) = (regions.eu.admin(), Tenant::on(&regions.eu).await);
    let allow = async |names: &[&str]| {
        let residency = Residency {
            regions: names.iter().map(|&it| it.into()).collect(),
            replicate: everything(),
        };
        let new = policy::Tenant {
            name: resident.id.clone(),
            residency: Some(residency),
            ..<_>::default()
        };
        admin.update_tenant(new, &["residency"]).await
    };
    refused(allow(&["eu", "mars"]).await, Reason::InvalidArgument, "no \"mars\" in BERTH_PEERS");
    refused(allow(&["us"]).await, Reason::InvalidArgument, "ask a region that stays");
    allow(&["eu"]).await.unwrap();
    resident.set_secret("token", "private").await.unwrap();
    resident.sandbox("box").await;
    resident.store("box", "first").await;
    resident.await_image("busybox").await;
    regions.settle().await;
    let abroad = resident.at(&regions.us);
    assert!(is_refused(&abroad).await && abroad.key_and_data().is_empty());
    let rows = "SELECT uid FROM policy.tenants UNION SELECT tenant_uid FROM volume.copies";
    assert!(!sql(&regions.us, rows).await.contains(&resident.uid));
    assert_eq!(resident.list_regions(true).await.unwrap().len(), 1);

    // All that it had before goes too.
    allow(&["eu", "us"]).await.unwrap();
    regions.settle().await;
    eventually("its key works", async || abroad.get_secret("token").await.is_ok()).await;
    assert_eq!(all(abroad.list_snapshots(<_>::default())).await.len(), 1);

    allow(&["eu"]).await.unwrap();
    regions.settle().await;
    let stored = abroad.stored_bytes();
    resident.sh("box", "echo later > file").await;
    resident.store("box", "second").await;
    regions.settle().await;
    eventually("its key works there no more", async || is_refused(&abroad).await).await;
    let secrets =
        format!("SELECT count(*) FROM policy.secrets WHERE tenant_uid = '{}'", resident.uid);
    assert_eq!((&*sql(&regions.us, &secrets).await, abroad.stored_bytes()), ("0", stored));
    regions.us.admin().delete_tenant(&resident.id, true).await.unwrap();
    regions.settle().await;
    assert_eq!(resident.sh("box", "cat file").await, "later");

    let region = Client::new(regions.us.endpoint(), TOKEN).unwrap();
    refused(region.list_regions(false).await, Reason::NotAllowed, "token");
}
