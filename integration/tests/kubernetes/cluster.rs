//! A Kubernetes node in a container, with a host, Postgres, Redis and a bucket outside it.

use std::{
    fs,
    process::{Command, Output},
};

use tempfile::NamedTempFile;

use crate::{
    compose::project::{Project, output},
    harness::{busybox, eventually, programs},
};

const CONTAINERS: [&str; 6] = ["certificates", "postgres", "redis", "s3", "node", "host-1"];

pub struct Cluster {
    pub project: Project,
    node: String,
}

impl Cluster {
    /// Its node has Berth's image.
    pub async fn up() -> Self {
        let tools = programs().berth().ancestors().nth(2).unwrap().join("tools");
        assert!(tools.join("bin/kubelet").exists(), "`make test-full` installs Kubernetes");
        let settings = [("BERTH_TEST_TOOLS", tools.to_str().unwrap())];
        let project = Project::new(&["integration/tests/kubernetes/compose.yml"], &settings).await;
        output(
            project.compose().args(["up", "--detach", "--no-build", "--no-deps"]).args(CONTAINERS),
        );
        let cluster = Self { node: project.container("node"), project };
        let ready =
            "kubectl wait --for=condition=Ready node/node && kubectl get serviceaccount default";
        eventually("the node is ready", async || cluster.try_sh(ready).status.success()).await;
        cluster.load_images();
        cluster
    }

    /// Berth's, and the one that holds each pod's namespaces.
    fn load_images(&self) {
        let root = NamedTempFile::new().unwrap();
        fs::write(&root, busybox()).unwrap();
        let script = r#"set -euo pipefail
            docker import --change 'CMD ["/bin/sleep", "inf"]' "$1" "localhost/$3"
            trap 'docker image rm "localhost/$3"' EXIT
            docker save localhost/berth-local:latest "localhost/$3" |
                docker exec --interactive "$2" ctr --namespace k8s.io images import -
            docker exec "$2" ctr --namespace k8s.io images tag "localhost/$3:latest" localhost/pause:latest"#;
        let mut load = Command::new("bash");
        output(
            load.args(["-c", script, "load"])
                .arg(root.path())
                .args([&self.node, &self.project.name]),
        );
    }

    /// Runs a script on the node, at the top of the repository.
    fn shell(&self, script: &str) -> Command {
        let mut docker = Command::new("docker");
        docker.args(["exec", &self.node, "bash", "-euo", "pipefail", "-c", script]);
        docker
    }

    fn try_sh(&self, script: &str) -> Output {
        self.shell(script).output().unwrap()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        output(&mut self.shell(script))
    }

    /// What a script that must fail says.
    #[track_caller]
    pub fn refusal(&self, script: &str) -> String {
        let Output { status, stderr, .. } = self.try_sh(script);
        assert!(!status.success(), "{script}");
        String::from_utf8(stderr).unwrap()
    }

    pub fn address(&self) -> String {
        self.sh("kubectl get node node --output 'jsonpath={.status.addresses[0].address}'")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.try_sh("kubectl get pods; kubectl events | tail -n 30");
            eprintln!("{}", String::from_utf8_lossy(&state.stdout));
        }
    }
}
