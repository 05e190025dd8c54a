//! A request's body that can be played again, for a sandbox that turns out to be on another host.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use berth_api::limits;
use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tonic::{Status, body::Body};

/// A host that has read nothing can have been sent one window, with one message waiting behind it.
const KEPT_BYTES: usize = limits::STREAM_WINDOW as usize + limits::MESSAGE_BYTES;

pub struct Tape(Arc<Mutex<Reel>>);

struct Reel {
    /// What has been played, until that is too much or is no longer wanted.
    played: Option<Vec<Bytes>>,
    played_bytes: usize,
    next: VecDeque<Bytes>,
    rest: Option<Body>,
    /// Only the latest player gets anything.
    player: usize,
}

impl Tape {
    pub fn new(first: Bytes, rest: Body) -> Self {
        let (played, next) = (Some(Vec::new()), [first].into());
        Self(Arc::new(Mutex::new(Reel {
            played,
            played_bytes: 0,
            next,
            rest: Some(rest),
            player: 0,
        })))
    }

    /// The body from its start, unless too much of it has passed.
    pub fn play(&self) -> Option<Body> {
        let mut reel = self.0.lock();
        for data in std::mem::take(reel.played.as_mut()?).into_iter().rev() {
            reel.next.push_front(data);
        }
        reel.played_bytes = 0;
        reel.player += 1;
        let (shared, player) = (self.0.clone(), reel.player);
        let frames = futures::stream::poll_fn(move |context| match shared.lock() {
            mut reel if reel.player == player => reel.poll(context),
            _ => Poll::Ready(None),
        });
        Some(Body::new(StreamBody::new(frames)))
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.0.lock().played = None;
    }
}

impl Reel {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = match (self.next.pop_front(), &mut self.rest) {
            (Some(data), _) => Some(Ok(Frame::data(data))),
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(context)),
            (None, None) => None,
        };
        match frame.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            None => self.rest = None,
            Some(Some(data)) if self.played_bytes + data.len() <= KEPT_BYTES => {
                self.played_bytes += data.len();
                self.played.iter_mut().for_each(|played| played.push(data.clone()));
            }
            Some(_) => self.played = None,
        }
        Poll::Ready(frame)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};

    use super::*;

    fn tape(rest: impl Into<Bytes>) -> Tape {
        Tape::new("first ".into(), Body::new(Full::new(rest.into())))
    }

    #[tokio::test]
    async fn a_second_playing_has_all_and_ends_the_first() {
        let tape = tape("rest");
        let mut cut = tape.play().unwrap();
        cut.frame().await.unwrap().unwrap();
        let whole = tape.play().unwrap();
        assert!(cut.frame().await.is_none());
        assert_eq!(whole.collect().await.unwrap().to_bytes(), "first rest");
        assert_eq!(tape.play().unwrap().collect().await.unwrap().to_bytes(), "first rest");
    }

    #[tokio::test]
    async fn a_long_body_passes_whole_and_only_once() {
        let tape = tape(vec![0; KEPT_BYTES]);
        assert_eq!(tape.play().unwrap().collect().await.unwrap().to_bytes().len(), KEPT_BYTES + 6);
        assert!(tape.play().is_none());
    }
}
