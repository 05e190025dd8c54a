//! The helper, once it is confined. Its standard input is what it serves: a pin's FUSE device, or the
//! socket that a driver dials. Its standard output is the socket that orders come to.

mod pinned;
mod relay;
mod upstream;
mod writes;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use berth_api::{Fault, common::v1::MountDriver};
use berth_pin::Entry;
use tokio::net::{UnixListener, UnixStream};

use self::{upstream::Upstream, writes::Writes};
use crate::{
    Plan, Report,
    accept::next_connection,
    driver,
    driver::Queue,
    launch::CACHE,
    wire::{self, Order, Request},
};

const THREADS: usize = 2;

struct Helper {
    upstream: Arc<Upstream>,
    writes: Arc<Writes>,
    /// For a pin, the first few objects that have any bytes.
    samples: Option<Vec<Entry>>,
}

pub fn run(plan: Plan) -> io::Result<()> {
    let served = io::stdin().as_fd().try_clone_to_owned()?;
    let orders = std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    orders.set_nonblocking(true)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    runtime.block_on(async {
        let (helper, orders) =
            (Arc::new(Helper::start(&plan, served)?), UnixListener::from_std(orders)?);
        loop {
            let stream = next_connection(|| orders.accept()).await;
            tokio::spawn(helper.clone().answer(stream));
        }
    })
}

impl Helper {
    fn start(plan: &Plan, served: OwnedFd) -> io::Result<Self> {
        let queues = plan.job.writable && driver(plan.driver()).is_some_and(|it| it.writes_back());
        let queue =
            queues.then(|| Queue::new(Path::new(CACHE))).transpose().map_err(io::Error::other)?;
        let (upstream, writes) = (Upstream::start(), Arc::new(Writes::new(queue)));
        let samples = match plan.driver() {
            MountDriver::Pin => Some(pinned::start(plan, served, upstream.clone())?),
            _ => relay::start(plan, served, upstream.clone(), writes.clone()).map(|()| None)?,
        };
        Ok(Self { upstream, writes, samples })
    }

    async fn answer(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let Request { order } = wire::receive(&mut stream).await?;
        let report = self.obey(order).await.unwrap_or_else(Report::failure);
        wire::send(&mut stream, &Report { given: true, ..report }).await
    }

    async fn obey(&self, order: Option<Order>) -> Result<Report, Fault> {
        let mut report = Report::default();
        match order {
            Some(Order::Serve(terms)) => self.upstream.follow(*terms),
            Some(Order::Check(())) => report.sample = self.sample().await?,
            Some(Order::Settle(())) => report.unstored = self.writes.settle().await,
            Some(Order::Report(())) | None => {}
        }
        report.unstored.extend(self.writes.failures());
        report.waiting = self.writes.waiting().await;
        report.requests = self.upstream.requests();
        report.problem = self.upstream.problem();
        Ok(report)
    }

    async fn sample(&self) -> Result<Option<String>, Fault> {
        match &self.samples {
            Some(samples) => pinned::first_readable(&self.upstream, samples).await,
            None => Ok(self.upstream.bucket()?.check().await?.map(|object| object.key)),
        }
    }
}
