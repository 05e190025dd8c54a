//! The baselines' sandbox is Berth's own, with the same network stack. Its gate is emptied of rules
//! and the servers listen there, so nothing stands between it and them.

use std::{fs::File, net::TcpListener, os::fd::AsFd, process::Command};

use anyhow::{Context, Result};
use berth_client::Sandbox;
use berth_sys::namespace;

use crate::{
    program::output,
    rig::Rig,
    sealed::{self, ADDRESS},
};

/// A sandbox with a direct route to the mock, and the namespace at the other end of its veth.
pub struct Direct {
    pub sandbox: Sandbox,
    gate: File,
}

impl Direct {
    pub async fn start(rig: &Rig, settings: Sandbox) -> Result<Self> {
        let sandbox = rig.client.create_sandbox(&rig.name(), settings).await?;
        let gate = rig.instance_of(&sandbox)?.directory.join("gate");
        let direct = Self { sandbox, gate: File::open(gate).context("the host has no network")? };
        rig.mock()?.serve(direct.in_gate(|| {
            output(Command::new("nft").args(["delete", "table", "inet", "berth"]))?;
            sealed::add_address()?;
            Ok(TcpListener::bind((ADDRESS, 443))?)
        })?)?;
        Ok(direct)
    }

    pub fn in_gate<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let runtime = tokio::runtime::Handle::current();
        namespace::in_network(self.gate.as_fd(), || {
            let _entered = runtime.enter();
            Ok(work())
        })?
    }
}
