//! The Helm chart, on a real API server and kubelet. It needs Docker and Compose.

mod cluster;

use std::{collections::BTreeSet, thread};

use berth_api::scheduler::v1::host;
use berth_client::{Client, Sandbox, Source, command};

use self::cluster::Cluster;
use crate::harness::{Shell, busybox, eventually};

const UPGRADE: &str = "helm upgrade --install berth deploy/chart --wait --timeout 5m \
                       --values integration/tests/kubernetes/values.yaml";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: it starts Kubernetes"]
async fn the_chart_runs_a_mesh_for_a_host_outside_and_is_upgraded_under_load() {
    let cluster = Cluster::up().await;
    cluster.sh("kubectl label namespace default pod-security.kubernetes.io/enforce=restricted");
    examples_are_accepted_and_wrong_values_named(&cluster);

    let manual = include_str!("../../../docs/kubernetes.md");
    let certificates = manual.split("```sh\n").find(|block| block.starts_with("for service in"));
    cluster.sh(&format!("cd /; {}", certificates.unwrap().split_once("```").unwrap().0));
    cluster
        .sh("kubectl create secret generic berth --from-env-file <(env | grep -E '^(BERTH|AWS)_')");
    cluster.sh(UPGRADE);
    // The gateway begins with one, and Helm does not wait for its autoscaler.
    cluster.sh("kubectl wait --timeout 2m deployment/berth-gateway --for 'jsonpath={.status.readyReplicas}=2'");
    each_pod_has_its_settings_as_typed_and_only_its_own_secrets(&cluster);

    let gateway = format!("{}:30700", cluster.address());
    let admin = Client::new(gateway, &cluster.project.admin_token).unwrap();
    let is_ready = |it: berth_api::scheduler::v1::Host| it.state() == host::State::Ready;
    eventually("the host joins", async || admin.get_host("host-1").await.is_ok_and(is_ready)).await;
    let made = admin.create_tenant("test", <_>::default()).await.unwrap();
    let tenant = admin.with_token(made.token).unwrap();
    tenant.import_image("busybox", Source::bytes(busybox()), <_>::default()).await.unwrap();
    let sandbox = Sandbox { image: "busybox".into(), ..Default::default() };
    tenant.create_sandbox("box", sandbox).await.unwrap();

    a_failed_migration_replaces_no_pod(&cluster);
    replacing_every_pod_fails_no_call(&cluster, &tenant).await;
}

fn examples_are_accepted_and_wrong_values_named(cluster: &Cluster) {
    let render = |region: &str, more: &str| {
        format!(
            "helm template berth deploy/chart --values deploy/chart/examples/{region}.yaml {more}"
        )
    };
    // This cluster has no cert-manager.
    for rendered in [render("us", ""), render("eu", "--set tls.issuer=null")] {
        cluster
            .sh(&format!("{rendered} | kubectl apply --dry-run=server --warnings-as-errors -f -"));
    }
    for (wrong, named) in [
        ("services.volume.replica=3", "'replica' not allowed"),
        ("objectStore.url=/data", "/objectStore/url"),
        ("tls.issuer.name=berth", "/tls/mesh"),
        ("networkPolicy.hosts=null", "hosts"),
        (
            "defaults.settings.BERTH_ADMIN_TOKEN=plain",
            "the settings of policy have BERTH_ADMIN_TOKEN",
        ),
    ] {
        let said = cluster.refusal(&render("us", &format!("--set {wrong}")));
        assert!(said.contains(named), "{wrong}: {said}");
    }
    // A rule with no peers would admit everybody.
    let closed =
        render("us", "--set-json networkPolicy.clients=[] --show-only templates/network.yaml");
    let rules = "jsonpath={.metadata.name}:{.spec.ingress[*].ports[*].port}{\"\\n\"}";
    let ports =
        cluster.sh(&format!("{closed} | kubectl create --dry-run=server -f - --output '{rules}'"));
    assert!(ports.contains("berth-gateway:\n") && ports.contains("berth-policy:7700\n"), "{ports}");
}

fn each_pod_has_its_settings_as_typed_and_only_its_own_secrets(cluster: &Cluster) {
    for service in ["gateway", "policy", "scheduler", "volume", "snapshot", "data-mount"] {
        let process = format!("pgrep --oldest --exact {:.15}", format!("berth-{service}"));
        let variables = cluster.sh(&format!("tr '\\0' '\\n' </proc/$({process})/environ"));
        assert!(variables.contains(r#"AS_TYPED=$(AWS_EC2_METADATA_DISABLED) $$ "{{ . }}""#));
        for (secret, holders) in [
            ("BERTH_ADMIN_TOKEN=", "policy"),
            ("BERTH_MASTER_KEY=", "policy snapshot"),
            ("AWS_SECRET_ACCESS_KEY=", "snapshot data-mount"),
        ] {
            assert_eq!(
                variables.contains(secret),
                holders.contains(service),
                "{service}: {secret}"
            );
        }
    }
}

fn pods(cluster: &Cluster) -> BTreeSet<String> {
    let listed = cluster.sh("kubectl get pods --selector '!job-name' --output name");
    listed.lines().map(Into::into).collect()
}

fn a_failed_migration_replaces_no_pod(cluster: &Cluster) {
    let before = pods(cluster);
    cluster.sh("kubectl create secret generic wrong --from-literal BERTH_DATABASE_URL=postgres://berth:no@postgres/berth");
    let said = cluster.refusal(&format!("{UPGRADE} --set secret=wrong"));
    assert!(said.contains("berth-migrate"), "{said}");
    let why = cluster.sh("kubectl describe pods --selector job-name=berth-migrate");
    assert!(why.contains("password authentication failed"), "{why}");
    assert_eq!(pods(cluster), before);
}

async fn replacing_every_pod_fails_no_call(cluster: &Cluster, tenant: &Client) {
    let (before, mut rounds) = (pods(cluster), 0);
    assert_eq!(before.len(), 12);
    let shell = Shell::start(tenant, "box", "value=kept").await;
    let runtime = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| {
        thread::scope(|scope| {
            let upgrade = scope.spawn(|| {
                cluster.sh(&format!("{UPGRADE} --set-string defaults.podAnnotations.again=yes"));
                cluster.sh(&format!(
                    "kubectl wait --timeout 2m --for=delete {}",
                    Vec::from_iter(before.iter().cloned()).join(" ")
                ));
            });
            while !upgrade.is_finished() {
                rounds += 1;
                runtime.block_on(round(tenant, rounds));
            }
        })
    });
    assert!(rounds > 1 && pods(cluster).is_disjoint(&before));
    assert_eq!(shell.value().await, "kept");
}

/// Uses the host, the bucket and each service that takes part in a fork.
async fn round(tenant: &Client, number: usize) {
    let appended = tenant.run("box", command(["sh", "-c", "echo >> rounds"])).await.unwrap();
    assert_eq!(appended.exit.code, 0);
    let saved = tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    tenant.wait_snapshot_durable("saved").await.unwrap();
    tenant.fork_sandbox(&saved.name, "fork", 0, <_>::default()).await.unwrap();
    assert_eq!(tenant.files("fork").read_to_vec("rounds").await.unwrap().len(), number);
    tenant.delete_sandbox("fork", true).await.unwrap();
    tenant.delete_snapshot("saved").await.unwrap();
}
