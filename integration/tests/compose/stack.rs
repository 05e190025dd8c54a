//! The whole mesh of docker-compose.yml.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use berth_api::scheduler::v1::{host, sandbox::State};
use berth_client::{Client, Sandbox, Source, command};

use super::project::{Project, output};
use crate::harness::{busybox, eventually, eventually_none, names};

const HOSTS: [&str; 2] = ["host-1", "host-2"];
const INSTANCES: &str = "/var/lib/berth/gvisor/instances";

pub struct Stack {
    pub admin: Client,
    /// A tenant that has the image `busybox`.
    pub tenant: Client,
    project: Project,
}

impl Stack {
    pub async fn up(settings: &[(&str, &str)]) -> Self {
        let project = Project::new(&[], settings).await;
        output(project.compose().args(["up", "--detach", "--no-build"]));

        let gateway = output(project.compose().args(["port", "gateway", "7700"]));
        assert!(gateway.starts_with("127.0.0.1:"), "the gateway is open at {gateway}");
        let admin = Client::new(gateway, &project.admin_token).unwrap();
        let admin = admin.with_retry_for(Duration::from_secs(60));
        let mut stack = Self { tenant: admin.clone(), admin, project };
        for host in HOSTS {
            stack.await_host(host, host::State::Ready).await;
        }
        let made = stack.admin.create_tenant("test", <_>::default()).await.unwrap();
        stack.tenant = stack.admin.with_token(made.token).unwrap();
        let image = Source::bytes(busybox());
        stack.tenant.import_image("busybox", image, <_>::default()).await.unwrap();
        stack
    }

    /// Takes it down, and checks that its hosts leave the machine no loop device or cgroup.
    pub async fn down(self) {
        let (mut devices, mut cgroups) = (Vec::new(), Vec::new());
        for host in HOSTS {
            let container = self.container(host);
            if self.docker(&["inspect", "--format={{.State.Running}}", &container]) == "true" {
                let mounted = self.within(host, "findmnt -no SOURCE /var/lib/berth/pool");
                // A data directory on btrfs has none.
                devices.extend(mounted.strip_prefix("/dev/loop").map(|number| {
                    let path = format!("/sys/block/loop{number}/diskseq");
                    (fs::read_to_string(&path).unwrap(), path)
                }));
            }
            cgroups.push(container);
        }
        output(self.project.compose().args(["down", "--volumes"]));
        // The number changes whenever a device is freed or taken.
        let attached = |(before, path): &&(String, String)| {
            fs::read_to_string(path).is_ok_and(|now| now == *before)
        };
        eventually_none("loop devices", || devices.iter().filter(attached).collect()).await;
        let left = |id: &String| cgroups_named(Path::new("/sys/fs/cgroup"), id, 3);
        eventually_none("cgroups", || cgroups.iter().flat_map(left).collect()).await;
    }

    #[track_caller]
    pub fn docker(&self, arguments: &[&str]) -> String {
        output(Command::new("docker").args(arguments))
    }

    pub fn container(&self, service: &str) -> String {
        self.project.container(service)
    }

    /// Runs a script in a service's container.
    #[track_caller]
    pub fn within(&self, service: &str, script: &str) -> String {
        self.docker(&["exec", &self.container(service), "bash", "-c", script])
    }

    /// Packets to and from the service on that network are lost, and nobody is told.
    pub fn cut(&self, service: &str, network: &str) {
        let network = format!("{}_{network}", self.project.name);
        self.docker(&["network", "disconnect", &network, &self.container(service)]);
    }

    pub fn heal(&self, service: &str, network: &str) {
        let network = format!("{}_{network}", self.project.name);
        self.docker(&[
            "network",
            "connect",
            "--alias",
            service,
            &network,
            &self.container(service),
        ]);
    }

    /// The uids of a host's gVisor instances.
    pub fn instances(&self, host: &str) -> Vec<String> {
        let listed = self.within(host, &format!("ls {INSTANCES} 2>/dev/null || true"));
        listed.lines().map(Into::into).collect()
    }

    /// Whether the kernel has frozen a host's one sandbox, with either version of cgroups.
    pub fn is_frozen(&self, host: &str) -> bool {
        let states = "cd /sys/fs/cgroup; cat freezer/berth-*/freezer.state berth-*/cgroup.events";
        let states = self.within(host, &format!("{states} 2>/dev/null || true"));
        states.lines().any(|line| matches!(line, "FROZEN" | "frozen 1"))
    }

    pub async fn await_host(&self, host: &str, state: host::State) {
        let is_so = async || self.admin.get_host(host).await.is_ok_and(|it| it.state() == state);
        eventually(&format!("{host} is {state:?}"), is_so).await;
    }

    pub async fn await_running_on(&self, sandbox: &str, host: &str) -> Sandbox {
        let is_there = |found: Sandbox| found.host == host && found.state() == State::Running;
        let arrived = async || self.tenant.get_sandbox(sandbox).await.is_ok_and(is_there);
        eventually(&format!("{sandbox} runs on {host}"), arrived).await;
        self.tenant.get_sandbox(sandbox).await.unwrap()
    }

    /// It is free to move afterwards.
    pub async fn sandbox_on_the_first_host(&self, id: &str) {
        self.admin.cordon_host("host-2").await.unwrap();
        let sandbox = Sandbox { image: "busybox".into(), ..Default::default() };
        assert_eq!(self.tenant.create_sandbox(id, sandbox).await.unwrap().host, "host-1");
        self.admin.uncordon_host("host-2").await.unwrap();
    }

    /// Runs a script that must succeed, and returns its output without the last newline.
    pub async fn sh(&self, sandbox: &str, script: &str) -> String {
        let outcome = self.tenant.run(sandbox, command(["sh", "-c", script])).await.unwrap();
        assert_eq!(outcome.exit.code, 0, "{script}: {}", String::from_utf8_lossy(&outcome.stderr));
        String::from_utf8_lossy(&outcome.stdout).trim_end_matches('\n').into()
    }
}

/// A container's cgroups have its id in their names, and those of its sandboxes lie below them.
fn cgroups_named(parent: &Path, id: &str, depth: u8) -> Vec<PathBuf> {
    let below = |name: String| match depth {
        _ if name.contains(id) => vec![parent.join(name)],
        1 => Vec::new(),
        _ => cgroups_named(&parent.join(name), id, depth - 1),
    };
    names(parent).into_iter().flat_map(below).collect()
}
