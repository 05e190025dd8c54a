//! How a helper gets a pin's copies from its agent, which alone may reach Berth's own store. It
//! sends a block's id. The answer is `+` and the block, or `-` and why not.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use backon::{ConstantBuilder, Retryable};
use berth_pin::{BlockId, Copies};
use berth_sys::socket::ShortPath;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use crate::{Station, accept::next_connection};

const SOCKET: &str = "copies.sock";
const AT_ONCE: usize = 32;

/// Listens at once, and serves while the result is polled.
pub fn serve(station: &Station, copies: Copies) -> io::Result<impl Future<Output = ()> + use<>> {
    let path = ShortPath::new(&station.shared()?, SOCKET)?;
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
    Ok(async move {
        let mut answers = JoinSet::new();
        loop {
            if answers.len() >= AT_ONCE {
                answers.join_next().await;
            }
            let stream = next_connection(|| listener.accept()).await;
            answers.spawn(answer(stream, copies.clone()));
        }
    })
}

async fn answer(mut stream: UnixStream, copies: Copies) -> io::Result<()> {
    let mut id = BlockId::default();
    stream.read_exact(&mut id).await?;
    let (mark, rest) = match copies.get(&id).await {
        Ok(block) => (b'+', block),
        Err(error) => (b'-', error.to_string().into()),
    };
    stream.write_u8(mark).await?;
    stream.write_all(&rest).await
}

/// Waits for an agent that is restarting. Only the block's `length` shows whether it ended midway.
pub(crate) async fn fetch(shared: &Path, id: &BlockId, length: u64) -> Result<Vec<u8>, String> {
    let ask = || async {
        let (mut stream, mut rest) = (UnixStream::connect(shared.join(SOCKET)).await?, Vec::new());
        stream.write_all(id).await?;
        let mark = stream.read_u8().await?;
        stream.read_to_end(&mut rest).await?;
        if mark == b'+' && (rest.len() as u64) < length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
        }
        Ok((mark, rest))
    };
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(60);
    match ask.retry(pauses).await {
        Ok((b'+', block)) => Ok(block),
        Ok((_, cause)) => Err(String::from_utf8_lossy(&cause).into()),
        Err(error) => Err(format!("the host agent does not answer: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_block_that_is_cut_short_is_asked_for_again() {
        let shared = std::env::temp_dir().join(format!("berth-copies-{}", std::process::id()));
        fs::create_dir(&shared).unwrap();
        let listener = UnixListener::bind(shared.join(SOCKET)).unwrap();
        let agent = tokio::spawn(async move {
            for said in ["+blo", "+block"] {
                let (mut stream, _) = listener.accept().await.unwrap();
                stream.read_exact(&mut [0; size_of::<BlockId>()]).await.unwrap();
                stream.write_all(said.as_bytes()).await.unwrap();
            }
        });
        let fetched = fetch(&shared, &BlockId::default(), 5).await;
        fs::remove_dir_all(&shared).unwrap();
        assert_eq!(fetched.unwrap(), b"block");
        agent.await.unwrap();
    }
}
