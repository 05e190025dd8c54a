//! Streams a body through a filter. Whatever has come is sent before more is waited for.

use std::io;

use bytes::Bytes;
use futures::future::{OptionFuture, poll_immediate};
use tokio::time::sleep_until;

use crate::{audit::Counter, filter::Filter};

pub trait Source {
    /// None at the end. If it is cancelled, it has lost nothing.
    async fn next(&mut self) -> io::Result<Option<Bytes>>;
}

pub trait Sink {
    async fn send(&mut self, data: Bytes) -> io::Result<()>;
    async fn flush(&mut self) -> io::Result<()>;
    /// Waits until the reader is known to have gone.
    async fn gone(&mut self) -> io::Error;
}

/// Which side of a body failed.
pub enum Broken {
    Source(io::Error),
    Sink(io::Error),
}

impl From<Broken> for io::Error {
    fn from((Broken::Source(error) | Broken::Sink(error)): Broken) -> Self {
        error
    }
}

/// Leaves the sink to be ended and flushed.
pub async fn pump(
    source: &mut impl Source,
    sink: &mut impl Sink,
    mut filter: Filter,
    counter: &Counter,
) -> Result<(), Broken> {
    loop {
        let mut next = poll_immediate(source.next()).await;
        if !matches!(next, Some(Ok(_))) {
            sink.flush().await.map_err(Broken::Sink)?;
        }
        if next.is_none() {
            tokio::select! {
                biased;
                piece = source.next() => next = Some(piece),
                error = sink.gone() => return Err(Broken::Sink(error)),
                Some(()) = OptionFuture::from(filter.due().map(sleep_until)) => {}
            }
        }
        match next.transpose().map_err(Broken::Source)? {
            None => send(sink, filter.ease(), counter).await?,
            Some(None) => return send(sink, filter.finish(), counter).await,
            Some(Some(mut data)) => {
                while !data.is_empty() {
                    send(sink, filter.step(&mut data), counter).await?;
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }
}

async fn send(
    sink: &mut impl Sink,
    data: io::Result<Bytes>,
    counter: &Counter,
) -> Result<(), Broken> {
    let data = data.map_err(Broken::Source)?;
    counter.add(data.len());
    if data.is_empty() { Ok(()) } else { sink.send(data).await.map_err(Broken::Sink) }
}
