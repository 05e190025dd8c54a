//! A network with no way out, in which the mock has a name and an address.

use std::{io::Write, net::Ipv4Addr, os::fd::AsFd, process::Command, thread};

use anyhow::{Context, Result, bail};
use berth_sys::namespace;
use tempfile::NamedTempFile;
use tokio::{runtime::Builder, sync::oneshot};

use crate::program::output;

pub const NAME: &str = "api.mock.test";
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);

/// Waits for its thread when dropped, so that an interrupted benchmark still cleans up.
struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(thread::JoinHandle::join);
    }
}

/// Runs `work` on a thread with its own network and hosts file, which all that it starts inherits.
pub async fn run<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((done, result), (wanted, unwanted)) = (oneshot::channel(), oneshot::channel::<()>());
    let inside = move || {
        add_address()?;
        let mut hosts = NamedTempFile::new()?;
        writeln!(hosts, "127.0.0.1 localhost\n{ADDRESS} {NAME}")?;
        // The proxy is not root.
        hosts.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        rustix::mount::mount_bind(hosts.path(), "/etc/hosts")?;
        Builder::new_multi_thread().enable_all().build()?.block_on(async {
            tokio::select! {
                result = work() => result,
                _ = unwanted => bail!("interrupted"),
            }
        })
    };
    let _thread = Joined(Some(thread::spawn(move || {
        let entered = namespace::new_network().and_then(|network| {
            namespace::with_private_mounts(|| {
                namespace::in_network(network.as_fd(), || Ok(inside()))
            })
        });
        done.send(entered.context("cannot make a sealed namespace").flatten()).ok();
    })));
    // Declared last, so that it is dropped before the thread is waited for.
    let _wanted = wanted;
    result.await.context("the benchmark panicked")?
}

/// Gives the calling thread's network the mock's address.
pub fn add_address() -> Result<()> {
    output(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    output(Command::new("ip").args(["address", "add", &format!("{ADDRESS}/32"), "dev", "lo"]))?;
    Ok(())
}
