//! The network from one region to another, for tests and benchmarks: long, counted, and easy to cut.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::Background;

const PIECE_BYTES: usize = 256 << 10;
/// Enough for 64 MiB to be on its way.
const PIECES: usize = 256;

pub struct Link {
    pub url: String,
    state: Arc<State>,
    _runtime: Background,
}

struct State {
    target: OnceLock<SocketAddr>,
    round_trip: watch::Sender<Duration>,
    sent: AtomicU64,
    /// It is cut once `sent` has reached this.
    limit: AtomicU64,
    is_cut: watch::Sender<bool>,
}

impl Link {
    /// It ends each connection until it is told where it [leads](Self::lead_to).
    pub fn new(round_trip: Duration) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let state = Arc::new(State {
            target: OnceLock::new(),
            round_trip: watch::Sender::new(round_trip),
            sent: 0.into(),
            limit: u64::MAX.into(),
            is_cut: watch::Sender::new(false),
        });
        let runtime = Background::with_one_thread()?;
        let shared = state.clone();
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener)?;
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(near));
            }
            io::Result::Ok(())
        });
        Ok(Self { url, state, _runtime: runtime })
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.state.target.get_or_init(|| target);
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        self.state.round_trip.send_replace(round_trip);
    }

    /// The bytes that callers have sent along it.
    pub fn sent(&self) -> u64 {
        self.state.sent.load(Relaxed)
    }

    /// Ends its connections, and each new one, once this many more bytes have been sent.
    pub fn cut_after(&self, bytes: u64) {
        self.state.limit.store(self.sent() + bytes, Relaxed);
        self.state.is_cut.send_replace(bytes == 0);
    }

    pub fn is_cut(&self) -> bool {
        *self.state.is_cut.borrow()
    }

    pub fn heal(&self) {
        self.state.limit.store(u64::MAX, Relaxed);
        self.state.is_cut.send_replace(false);
    }
}

impl State {
    async fn carry(self: Arc<Self>, near: TcpStream) -> io::Result<()> {
        let far = TcpStream::connect(self.target.get().ok_or(io::ErrorKind::NotConnected)?).await?;
        [&near, &far].iter().try_for_each(|end| end.set_nodelay(true))?;
        let (near, far, mut is_cut) =
            (near.into_split(), far.into_split(), self.is_cut.subscribe());
        tokio::select! {
            biased;
            _ = async { is_cut.wait_for(|&is_cut| is_cut).await.is_ok() } => Ok(()),
            ended = self.pass(near.0, far.1, true) => ended,
            ended = self.pass(far.0, near.1, false) => ended,
        }
    }

    async fn pass(
        &self,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
        counts: bool,
    ) -> io::Result<()> {
        let (sender, mut on_their_way) = mpsc::channel::<(Instant, Vec<u8>)>(PIECES);
        let read = async move {
            let mut buffer = vec![0; PIECE_BYTES];
            while let length @ 1.. = from.read(&mut buffer).await? {
                let due = Instant::now() + *self.round_trip.borrow() / 2;
                sender.send((due, buffer[..length].into())).await.map_err(io::Error::other)?;
            }
            Ok(())
        };
        let write = async {
            while let Some((due, piece)) = on_their_way.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                to.write_all(&piece).await?;
                if counts
                    && self.sent.fetch_add(piece.len() as u64, Relaxed) >= self.limit.load(Relaxed)
                {
                    self.is_cut.send_replace(true);
                }
            }
            io::Result::Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}
