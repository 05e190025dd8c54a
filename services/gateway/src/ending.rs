//! Cuts off what a key or a preview has opened, once that expires or is revoked.
//!
//! Only an answer counts as a revocation, so an outage of the policy service cuts nothing. An expiry
//! needs no answer.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use berth_api::Fault;
use bytes::Bytes;
use futures::{
    FutureExt,
    future::{self, RemoteHandle, Shared},
};
use http_body::{Frame, SizeHint};
use tokio::time::sleep;
use tonic::{Status, body::Body};

/// Most of these find a remembered answer. With its lifetime, this must stay under five seconds.
const LOOK_EVERY: Duration = Duration::from_millis(400);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Its task ends with the last clone. It is a task so that it goes on while a stream is stalled.
#[derive(Clone)]
pub struct Ending(Shared<RemoteHandle<Fault>>);

impl Ending {
    /// Comes with `gone`: at `expiry`, or when `look` fails for the same reason.
    pub fn watch<T, F: Future<Output = Result<T, Fault>> + Send>(
        gone: Fault,
        expiry: Option<SystemTime>,
        look: impl Fn() -> F + Send + 'static,
    ) -> Self {
        let expired = async move {
            let Some(expiry) = expiry else { return future::pending().await };
            sleep(expiry.duration_since(SystemTime::now()).unwrap_or_default()).await;
        };
        let reason = gone.reason;
        let revoked = async move {
            loop {
                sleep(LOOK_EVERY).await;
                let failure = look().await.err();
                match failure {
                    Some(fault) if fault.reason == reason => return,
                    Some(_) => sleep(REST_AFTER_FAILURE).await,
                    None => {}
                }
            }
        };
        let either = async {
            tokio::select! {
                () = expired => gone,
                () = revoked => gone,
            }
        };
        let (task, handle) = either.remote_handle();
        tokio::spawn(task);
        Self(handle.shared())
    }

    /// Awaits `work`, unless the ending comes first.
    pub async fn race<T>(self, work: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::select! {
            biased;
            fault = self.0 => Err(fault),
            done = work => Ok(done),
        }
    }

    /// A body that fails at the ending, and so never passes for a whole one.
    pub fn guard(self, body: Body) -> Body {
        Body::new(Guarded { body, ending: self })
    }
}

/// Whether an `expire_time` has come.
pub fn has_come(expiry: Option<SystemTime>) -> bool {
    expiry.is_some_and(|expiry| expiry <= SystemTime::now())
}

pub fn expiry(time: Option<prost_types::Timestamp>) -> Result<Option<SystemTime>, Fault> {
    time.map(SystemTime::try_from).transpose().map_err(|error| Fault::invalid("expire_time", error))
}

struct Guarded {
    body: Body,
    ending: Ending,
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        // A `Shared` that has given its value must not be polled again.
        let spent = future::FusedFuture::is_terminated(&self.ending.0);
        match (!spent).then(|| self.ending.0.poll_unpin(context)) {
            None => Poll::Ready(None),
            Some(Poll::Ready(fault)) => Poll::Ready(Some(Err(fault.into()))),
            Some(Poll::Pending) => Pin::new(&mut self.body).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use berth_api::Reason;
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[tokio::test]
    async fn an_outage_ends_nothing_and_holds_up_no_expiry() {
        let (gone, end) = (Reason::BadToken.because("gone"), SystemTime::now() + LOOK_EVERY * 2);
        let down = async || Err::<(), _>(Reason::Unavailable.because("down"));
        let ending = Ending::watch(gone.clone(), Some(end), down);
        assert_eq!(ending.clone().race(future::pending::<()>()).await, Err(gone.clone()));
        assert!(has_come(Some(end)));
        let mut body = ending.guard(Body::new(Full::new(Bytes::from("too late"))));
        assert_eq!(Fault::from(body.frame().await.unwrap().unwrap_err()), gone);
        assert!(body.frame().await.is_none());
    }
}
