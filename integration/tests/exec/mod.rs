//! Commands in a sandbox.

mod detached;
mod endings;
mod environment;
mod limits;
mod streams;

use std::{fs::File, io::Read};

use berth_client::{Command, Event, Execution, command};
use bytes::Bytes;
use futures::TryStreamExt;

use crate::harness::Tenant;

pub const MIB: usize = 1 << 20;

/// A new tenant with a running sandbox named `box`.
pub async fn with_box() -> Tenant {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant
}

pub fn random(length: usize) -> Bytes {
    let mut data = vec![0; length];
    File::open("/dev/urandom").unwrap().read_exact(&mut data).unwrap();
    data.into()
}

pub fn sh(script: &str) -> Command {
    command(["sh", "-c", script])
}

/// Reads output until it ends with `text`, and returns all that was read.
pub async fn read_until(execution: &mut Execution, text: &str) -> String {
    let mut seen = String::new();
    while !seen.ends_with(text) {
        match execution.try_next().await.unwrap() {
            Some(Event::Output(output)) => seen += &String::from_utf8_lossy(&output.data),
            other => panic!("{other:?} came after {seen:?}, and {text:?} never did"),
        }
    }
    seen
}

/// How many live processes in `box` run `program`.
async fn running(tenant: &Tenant, program: &str) -> usize {
    let table = tenant.sh("box", "ps -o stat,comm").await;
    table.lines().filter(|line| !line.starts_with('Z') && line.ends_with(program)).count()
}
