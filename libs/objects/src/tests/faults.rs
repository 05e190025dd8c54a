//! What S3 and GCS must survive between them and their server.

use std::{net::SocketAddr, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    PATIENT, assert_is, every_call_fails, keys, noise,
    proxy::{Fault, Proxy},
};
use crate::{
    Error, Store,
    remote::{ATTEMPTS, Remote, TIMEOUTS},
};

/// A server, and how to make a new client that reaches it through an address.
pub struct Rig<'a> {
    pub server: SocketAddr,
    open: Box<dyn Fn(SocketAddr) -> LocalBoxFuture<'a, Remote> + 'a>,
}

impl<'a> Rig<'a> {
    pub fn new<F: Future<Output = Remote> + 'a>(
        server: SocketAddr,
        open: impl Fn(SocketAddr) -> F + 'a,
    ) -> Self {
        Self { server, open: Box::new(move |address| open(address).boxed_local()) }
    }

    /// A client with no connection yet, so that its attempts meet the faults one by one.
    pub async fn through(&self, script: Vec<Fault>) -> (Remote, Proxy) {
        let proxy = Proxy::start(self.server, script).await;
        ((self.open)(proxy.address).await, proxy)
    }

    pub async fn all(&self) {
        tokio::join!(
            self.passing_trouble(),
            self.lasting_trouble(),
            self.final_answers(),
            self.silence(),
            self.broken_bodies(),
            self.lost_answers(),
        );
    }

    async fn passing_trouble(&self) {
        let mut script = Vec::from([503, 429, 500].map(|status| Fault::Answer(status, "".into())));
        script.push(Fault::Cut);
        let (store, proxy) = self.through(script.clone()).await;
        store.put("passing/key", "data".into()).await.unwrap();
        assert_eq!(proxy.faults_left(), 0);
        let (store, _proxy) = self.through(script).await;
        assert_eq!(store.get("passing/key").await.unwrap(), "data");
        let (store, _proxy) = self.through(vec![Fault::Cut; 2]).await;
        assert_eq!(keys(&store, "passing/").await.unwrap(), ["passing/key"]);
        let (store, _proxy) = self.through(vec![Fault::Cut; 2]).await;
        store.delete("passing/key").await.unwrap();
        assert_is(&store.get("passing/key").await.unwrap_err(), Error::NotFound);
    }

    async fn lasting_trouble(&self) {
        let (store, proxy) = self.through(vec![Fault::Answer(503, "".into()); ATTEMPTS + 1]).await;
        let error = store.put("lasting", "data".into()).await.unwrap_err();
        assert_is(&error, Error::Unavailable);
        assert!(error.to_string().contains("503"), "{error}");
        assert_eq!(proxy.faults_left(), 1);
        store.put("lasting", "data".into()).await.unwrap();
    }

    async fn final_answers(&self) {
        let kinds: [(_, fn(_) -> _); _] = [
            (400, Error::Invalid),
            (403, Error::Denied),
            (404, Error::Invalid),
            (507, Error::Full),
        ];
        for (status, kind) in kinds {
            let (store, _proxy) = self.through(vec![Fault::Answer(status, "".into())]).await;
            assert_is(&store.put("final", "data".into()).await.unwrap_err(), kind);
        }
    }

    async fn silence(&self) {
        let timeout = Duration::from_secs(1);
        let (store, _proxy) = self.through(vec![Fault::Silence; 100]).await;
        let store = Remote { timeout, ..store };
        let said = every_call_fails(&store, Error::Unavailable, &store.bucket).await;
        assert_eq!(said.matches("no answer in 1s").count(), 6, "{said}");

        let (store, proxy) = self.through(vec![Fault::Silence; ATTEMPTS]).await;
        Remote { timeout, ..store }.get("silence").await.unwrap_err();
        assert!(proxy.faults_left() >= ATTEMPTS - TIMEOUTS);
    }

    async fn broken_bodies(&self) {
        let (data, direct) = (noise(1 << 20), (self.open)(self.server).await);
        direct.put("body", data.clone()).await.unwrap();
        let (store, _proxy) = self.through(vec![Fault::CutAfter(100_000); 2]).await;
        assert!(store.get("body").await.unwrap() == data);
        let (store, _proxy) = self.through(vec![Fault::CutAfter(100_000); ATTEMPTS]).await;
        assert_is(&store.get_range("body", 5..500_000).await.unwrap_err(), Error::Unavailable);
        let (store, _proxy) = self.through(vec![Fault::StallAfter(100_000)]).await;
        let store = Remote { timeout: PATIENT / 20, ..store };
        assert!(store.get("body").await.unwrap() == data);
    }

    async fn lost_answers(&self) {
        let (store, _proxy) = self.through(vec![Fault::LoseAnswer]).await;
        assert!(store.write_new("lost", &"mine".into()).await.unwrap(), "its attempt landed");
        let (store, _proxy) = self.through(vec![Fault::LoseAnswer]).await;
        assert!(!store.write_new("lost", &"theirs".into()).await.unwrap());
        assert_eq!(store.get("lost").await.unwrap(), "mine");
        let (store, _proxy) = self.through(vec![Fault::Answer(409, "".into())]).await;
        assert!(store.write_new("conflict", &"data".into()).await.unwrap());
        assert_eq!(store.get("conflict").await.unwrap(), "data");
    }
}
