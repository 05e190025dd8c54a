use std::{io, time::Duration};

/// A process that is out of descriptors fails each `accept` at once, and would spin.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn next_connection<S, A, F>(accept: impl Fn() -> F) -> S
where
    F: Future<Output = io::Result<(S, A)>>,
{
    loop {
        if let Ok((stream, _)) = accept().await {
            return stream;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
