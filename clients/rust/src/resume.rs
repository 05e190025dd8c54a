//! Streams that have no end, and go on after a broken connection from the last item that they gave.

use futures::{StreamExt, stream};
use tokio::time::Instant;
use tonic::{Response, Status, Streaming};

use crate::{
    Client, Items, Raw, Reason,
    call::{Patience, STEADY},
};

impl Client {
    /// `advance` makes `request` begin after an item.
    pub(crate) fn resuming<R, T, F>(
        &self,
        request: R,
        advance: fn(&mut R, &T),
        open: fn(Raw, R) -> F,
    ) -> Items<T>
    where
        R: Clone + Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<Response<Streaming<T>>, Status>> + Send + 'static,
    {
        let next = move |(client, mut request, mut opened): (Self, R, Option<Streaming<T>>)| async move {
            let mut patience = Patience::new();
            loop {
                let items = match opened.take() {
                    Some(items) => Ok(items),
                    None => client.answer(open(client.raw(), request.clone()).await),
                };
                let since = Instant::now();
                let fault = match items {
                    Err(fault) => fault,
                    Ok(mut items) => match items.message().await {
                        Ok(Some(item)) => {
                            advance(&mut request, &item);
                            return Ok(Some((item, (client, request, Some(items)))));
                        }
                        Ok(None) => Reason::Unavailable.because("the events ended"),
                        Err(status) => status.into(),
                    },
                };
                if since.elapsed() > STEADY {
                    patience = Patience::new();
                }
                patience.wait(&client, fault).await?;
            }
        };
        stream::try_unfold((self.clone(), request, None), next).boxed()
    }
}
