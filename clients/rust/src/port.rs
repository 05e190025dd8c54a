//! A TCP connection to a port in a sandbox. Only connecting is retried: a connection that breaks
//! gives an error, and never passes for one that ended.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use berth_api::{
    limits::CHUNK_BYTES,
    port::v1::{ConnectPortRequest, ConnectPortResponse},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::PollSender;
use tonic::Streaming;

use crate::{Client, Fault, Reason, Result};

/// The writes that may wait for the connection.
const QUEUED: usize = 4;

/// Each direction closes by itself, as in TCP. Once both have, all that was written has arrived.
/// An error that comes from Berth has a [`Fault`] inside.
#[derive(Debug)]
pub struct Port {
    requests: PollSender<ConnectPortRequest>,
    responses: Streaming<ConnectPortResponse>,
    unread: Bytes,
    /// The port sends no more.
    finished: bool,
    shut_down: bool,
    /// How the call ended.
    ending: Option<Result<()>>,
}

impl Client {
    /// Connects to a port on a sandbox's loopback. It wakes a paused sandbox.
    pub async fn connect_port(&self, sandbox: &str, port: u16) -> Result<Port> {
        self.retry(|| async {
            let (sender, rest) = mpsc::channel(QUEUED);
            let first = ConnectPortRequest {
                sandbox: sandbox.into(),
                port: port.into(),
                data: Bytes::new(),
            };
            let requests = stream::iter([first]).chain(ReceiverStream::new(rest));
            let mut responses = self.answer(self.raw().ports().connect_port(requests).await)?;
            let connected = responses.message().await?.ok_or_else(cut_short)?;
            Ok(Port {
                requests: PollSender::new(sender),
                responses,
                unread: connected.data,
                finished: connected.finish,
                shut_down: false,
                ending: None,
            })
        })
        .await
    }
}

fn cut_short() -> Fault {
    Reason::Unavailable.because("the call ended before the port answered")
}

impl Port {
    /// Takes the next response, and says whether there was one.
    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.ending.is_none() {
            self.ending = Some(match ready!(self.responses.poll_next_unpin(cx)) {
                Some(Ok(response)) => {
                    if !self.finished {
                        (self.unread, self.finished) = (response.data, response.finish);
                    }
                    return Poll::Ready(Ok(true));
                }
                Some(Err(status)) => Err(status.into()),
                None => Ok(()),
            });
        }
        Poll::Ready(match self.ending.clone() {
            Some(Err(fault)) => Err(io::Error::new(io::ErrorKind::ConnectionReset, fault)),
            _ => Ok(false),
        })
    }

    /// Whichever direction closes last waits for the call to end, since dropping a call cancels it
    /// along with what it has not delivered.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.finished && self.shut_down && ready!(self.poll_response(cx))? {}
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Port {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            if self.finished || !ready!(self.poll_response(cx))? {
                return self.poll_closed(cx);
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Port {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let closed = |_| io::Error::from(io::ErrorKind::BrokenPipe);
        ready!(self.requests.poll_reserve(cx)).map_err(closed)?;
        let data = Bytes::copy_from_slice(&data[..data.len().min(CHUNK_BYTES)]);
        let length = data.len();
        self.requests
            .send_item(ConnectPortRequest { data, ..Default::default() })
            .map_err(closed)?;
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.requests.abort_send();
        self.requests.close();
        self.shut_down = true;
        self.poll_closed(cx)
    }
}
