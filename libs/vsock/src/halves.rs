//! A stream whose two directions end apart. Firecracker ends both at once, and drops what was on its
//! way. So each piece goes behind its length, and a length of zero is the end of that direction.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split};

const PIECE_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Carries `plain` over `vsock`, at whose other end is another bridge, until both directions have ended.
pub async fn bridge(
    plain: impl AsyncRead + AsyncWrite,
    vsock: impl AsyncRead + AsyncWrite,
) -> io::Result<()> {
    let ((from_plain, to_plain), (from_vsock, to_vsock)) = (split(plain), split(vsock));
    tokio::try_join!(send(from_plain, to_vsock), receive(from_vsock, to_plain)).map(drop)
}

async fn send(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut piece = Vec::with_capacity(LENGTH_BYTES + PIECE_BYTES);
    loop {
        piece.resize(LENGTH_BYTES, 0);
        let length = from.read_buf(&mut piece).await?;
        piece[..LENGTH_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        to.write_all(&piece).await?;
        if length == 0 {
            return Ok(());
        }
    }
}

async fn receive(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut from = BufReader::with_capacity(LENGTH_BYTES + PIECE_BYTES, from);
    loop {
        match from.read_u32_le().await? {
            0 => return to.shutdown().await,
            length => tokio::io::copy_buf(&mut (&mut from).take(length.into()), &mut to).await?,
        };
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::duplex, net::UnixStream};

    use super::*;

    #[tokio::test]
    async fn one_direction_carries_on_after_the_other_has_ended() {
        let (near, far) = duplex(100);
        let [mut host, mut guest] = [near, far].map(|vsock| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            tokio::spawn(bridge(theirs, vsock));
            ours
        });
        let (sent, mut heard, mut answer) = (vec![7; 100_000], Vec::new(), Vec::new());
        let send = async { host.write_all(&sent).await.and(host.shutdown().await) };
        tokio::try_join!(send, guest.read_to_end(&mut heard)).unwrap();
        guest.write_all(b"late").await.unwrap();
        drop(guest);
        host.read_to_end(&mut answer).await.unwrap();
        assert_eq!((heard, &*answer), (sent, &b"late"[..]));
    }

    #[tokio::test]
    async fn a_piece_that_is_cut_short_is_an_error() {
        let ((plain, _kept), (vsock, mut far)) = (duplex(100), duplex(100));
        far.write_all(b"\xff\xff\xff\xffab").await.unwrap();
        drop(far);
        assert_eq!(bridge(plain, vsock).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
