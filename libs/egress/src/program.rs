//! The proxy's process: carries out the agent's orders, and ends when the agent does. It stores
//! nothing, so a crash costs the open connections and the events not yet reported.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
};

use berth_network::Doors;
use berth_sys::privileges;
use rustls::RootCertStore;
use tokio::sync::{mpsc, oneshot};

use crate::{
    channel::{Change, Channel, News, Order, Report},
    clerk::Clerk,
    dial::Outside,
    sandbox::Sandbox,
    share::{self, Commons},
};

const QUEUED_REPORTS: usize = 64;
/// A lookup takes a thread. So many sandboxes can all be stuck in theirs before another waits.
const LOOKUP_THREADS: usize = 512 * share::LOOKUPS;

/// The whole of the program `berth-egress`. The process must have no other thread yet.
pub fn run() -> io::Result<()> {
    let agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    agent.peer_addr().map_err(|_| io::Error::other("only a host agent starts this program"))?;
    let descriptors = privileges::raise_descriptor_limit()?;
    // Perhaps only root can read them.
    let found = rustls_native_certs::load_native_certs();
    privileges::give_up(privileges::NOBODY)?;

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    let warning = roots.is_empty().then(|| {
        format!("no certificate authority is trusted, so no TLS is inspected: {:?}", found.errors)
    });
    let (outside, commons) = (Outside::new(roots)?, Commons::new(descriptors));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.enable_all().max_blocking_threads(LOOKUP_THREADS).build()?;
    let result = runtime.block_on(async {
        let channel = Channel::new(agent)?;
        let (reports, mut queued) = mpsc::channel(QUEUED_REPORTS);
        if let Some(warning) = warning {
            reports.send(News::Warning(warning)).await.ok();
        }
        let report = async {
            while let news @ Some(_) = queued.recv().await {
                channel.send(&Report { news }, &[]).await?;
            }
            Ok(())
        };
        tokio::select! {
            result = report => result,
            result = obey(&channel, reports, outside.into(), commons.into()) => result,
        }
    });
    runtime.shutdown_background();
    result.or_else(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

async fn obey(
    channel: &Channel,
    reports: mpsc::Sender<News>,
    outside: Arc<Outside>,
    commons: Arc<Commons>,
) -> io::Result<()> {
    let (mut sandboxes, clerk) = (HashMap::new(), Clerk::new(reports.clone()));
    loop {
        let (Order { change }, fds) = channel.receive().await?;
        match change.ok_or_else(|| io::Error::other("the agent is of another release"))? {
            Change::Bounds(bounds) => outside.confine(&bounds)?,
            Change::Admit(seat) => {
                let lost = |_| io::Error::other("there was no room for a sandbox's descriptors");
                let [tcp, dns] = fds.try_into().map_err(lost)?;
                let sandbox = Sandbox::new(seat.key, seat.grant, &outside, &commons, &clerk);
                let (admitted, released) = oneshot::channel();
                tokio::spawn(sandbox.serve(Doors { tcp, dns }, reports.clone(), released)?);
                sandboxes.insert(seat.number, (sandbox, admitted));
            }
            Change::Grant(seat) => {
                if let Some((sandbox, _)) = sandboxes.get(&seat.number) {
                    sandbox.grant(seat.grant);
                }
            }
            Change::Release(number) => drop(sandboxes.remove(&number)),
            Change::Reply(reply) => clerk.hear(reply),
        }
        reports.send(News::Done(())).await.map_err(io::Error::other)?;
    }
}
