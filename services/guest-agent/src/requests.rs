//! Request ids: a call that is repeated takes effect once, and gets the first reply again.
//!
//! Work runs to its end even if its caller goes away, and a repeat that comes meanwhile waits for
//! it. Work that failed changed nothing worth remembering, so its repeat tries again.

use std::{
    any::type_name,
    collections::{HashMap, VecDeque},
    hash::BuildHasher,
    sync::{Arc, Mutex},
};

use berth_api::{Fault, Reason, limits};
use prost::Message;
use tokio::sync::OnceCell;

use crate::task::{lock, uninterrupted};

/// The oldest id is forgotten when there are more.
const REMEMBERED: usize = 4096;

type Reply = Arc<OnceCell<Vec<u8>>>;

#[derive(Default)]
pub struct Requests(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    calls: HashMap<Arc<str>, (u64, Reply)>,
    order: VecDeque<Arc<str>>,
}

/// The right to do a request's work, unless it has been done.
pub struct Claim(Reply);

impl Requests {
    pub fn claim<R: Message>(&self, id: &str, request: &R) -> Result<Claim, Fault> {
        limits::check_request_id(id)?;
        if id.is_empty() {
            return Ok(Claim(Reply::default()));
        }
        let Ledger { calls, order } = &mut *lock(&self.0);
        let digest = calls.hasher().hash_one((type_name::<R>(), request.encode_to_vec()));
        match calls.get(id) {
            Some((first, reply)) if *first == digest => return Ok(Claim(reply.clone())),
            Some(_) => {
                let id = limits::quote(id);
                let problem = format!("the request id {id} was used for another request");
                return Err(Reason::RequestIdReused.because(problem));
            }
            None => {}
        }
        if order.len() == REMEMBERED
            && let Some(oldest) = order.pop_front()
        {
            calls.remove(&oldest);
        }
        let (id, reply) = (Arc::<str>::from(id), Reply::default());
        order.push_back(id.clone());
        calls.insert(id, (digest, reply.clone()));
        Ok(Claim(reply))
    }
}

impl Claim {
    pub async fn once<T: Message + Default + 'static>(
        self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        uninterrupted(async move {
            let encoded = async { work.await.map(|reply| reply.encode_to_vec()) };
            let reply = self.0.get_or_try_init(|| encoded).await?;
            T::decode(reply.as_slice()).map_err(|error| Reason::Internal.because(error))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    async fn call(requests: &Requests, id: &str, reply: Result<u32, Fault>) -> Result<u32, Fault> {
        requests.claim(id, &7_u32)?.once(ready(reply)).await
    }

    #[tokio::test]
    async fn the_first_success_is_the_reply_until_the_id_is_forgotten() {
        let requests = Requests::default();
        call(&requests, "a", Err(Reason::NoSpace.because("full"))).await.unwrap_err();
        assert_eq!(call(&requests, "a", Ok(1)).await, Ok(1));
        assert_eq!(call(&requests, "a", Ok(2)).await, Ok(1));
        for n in 0..REMEMBERED {
            requests.claim(&n.to_string(), &()).unwrap();
        }
        assert_eq!(call(&requests, "a", Ok(3)).await, Ok(3));
    }

    #[tokio::test]
    async fn work_outlives_its_caller() {
        let requests = Requests::default();
        let (finish, finished) = oneshot::channel();
        let work = finished.map(|reply| Ok::<u32, _>(reply.unwrap()));
        assert!(requests.claim("a", &7_u32).unwrap().once(work).now_or_never().is_none());
        finish.send(1).unwrap();
        assert_eq!(call(&requests, "a", Ok(2)).await, Ok(1));
    }

    #[test]
    fn an_id_serves_one_request_of_one_method() {
        let requests = Requests::default();
        requests.claim("a", &7_u32).unwrap();
        for refused in [requests.claim("a", &8_u32), requests.claim("a", &7_u64)] {
            assert_eq!(refused.err().unwrap().reason, Reason::RequestIdReused);
        }
    }
}
