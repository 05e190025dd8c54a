//! Following an image or snapshot on its way to the object store.

use std::time::Duration;

use berth_api::{Reason, name::id_of};
use berth_client::{Client, Durability, Result};

use crate::{
    context::Context,
    output::{Progress, note, text},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Upload<'a> {
    Image(&'a str),
    Snapshot(&'a str),
}

/// What to do when a try at the upload fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// The call that is awaited reports it.
    Nothing,
    Remark,
    Fail,
}

impl Upload<'_> {
    /// Awaits `call`, and shows meanwhile how far the upload is.
    pub async fn follow<T>(
        self,
        context: &Context,
        client: &Client,
        on_failure: OnFailure,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let watch = async {
            let (progress, mut last_error) = (Progress::status(), String::new());
            loop {
                tokio::time::sleep(POLL).await;
                let Some(now) = self.look(client).await else { continue };
                progress.say(text::durability(Some(&now)));
                if now.error.is_empty() || now.error == last_error {
                    continue;
                }
                let (Self::Image(name) | Self::Snapshot(name)) = self;
                let problem = format!(
                    "{} is not durable yet, and is tried again: {}",
                    id_of(name),
                    now.error
                );
                match on_failure {
                    OnFailure::Fail => return Err(Reason::StoreFailed.because(problem)),
                    OnFailure::Remark if !context.out.json => progress.above(|| note(&problem)),
                    OnFailure::Remark | OnFailure::Nothing => {}
                }
                last_error = now.error;
            }
        };
        tokio::select! {
            biased;
            result = call => result,
            result = watch => result,
        }
    }

    async fn look(self, client: &Client) -> Option<Durability> {
        match self {
            Self::Image(name) => client.get_image(name).await.ok()?.durability,
            Self::Snapshot(name) => client.get_snapshot(name).await.ok()?.durability,
        }
    }
}
