//! The agent's side: keeps the proxy's process running, and tells it what to serve.
//!
//! The truth is here, and each new process is given all of it. While there is none, what sandboxes
//! send waits at their doors. A process that does not carry out an order in time is killed, so an
//! old grant cannot stay in force.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    env, io,
    net::SocketAddr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use berth_api::{
    mesh::v1::{Grant, Outcome, Ruling, ruling},
    policy::v1::AuditEvent,
};
use berth_network::Doors;
use bytes::Bytes;
use futures::future::BoxFuture;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::{
    process::Command,
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

use crate::channel::{Bounds, Change, Channel, Matter, News, Order, Reply, Report, Seat};

const INHERITED: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
const ORDER_TIMEOUT: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// The program `berth-egress`.
    pub program: PathBuf,
    pub allow_private: Vec<IpNet>,
    pub block: Vec<IpNet>,
}

#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    settings: Settings,
    ledger: Box<dyn Fn(Uuid, Matter) -> BoxFuture<'static, Ruling> + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    mesh: Vec<SocketAddr>,
    admitted: BTreeMap<u64, (Seat, Arc<Doors>)>,
    last_number: u64,
    /// The attempts that the process may be sending, each with its sandbox's key.
    attempts: HashMap<String, Uuid>,
    /// To the latest process, which may have ended.
    orders: Option<mpsc::UnboundedSender<Queued>>,
}

struct Queued {
    change: Change,
    doors: Option<Arc<Doors>>,
    /// Dropped when the order has been carried out, or the process is dead.
    waiter: oneshot::Sender<Infallible>,
}

impl State {
    fn order(&self, change: Change, doors: Option<Arc<Doors>>) -> oneshot::Receiver<Infallible> {
        let (waiter, done) = oneshot::channel();
        if let Some(orders) = &self.orders {
            orders.send(Queued { change, doors, waiter }).ok();
        }
        done
    }
}

impl Proxy {
    /// The future keeps the process running, and kills it when dropped.
    pub fn new(
        settings: Settings,
        audit: impl Fn(Uuid, AuditEvent) + Send + Sync + 'static,
        ledger: impl Fn(Uuid, Matter) -> BoxFuture<'static, Ruling> + Send + Sync + 'static,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let proxy =
            Self(Arc::new(Shared { settings, ledger: Box::new(ledger), state: Mutex::default() }));
        let orders = proxy.begin();
        (proxy.clone(), async move { proxy.keep_running(orders, &audit).await })
    }

    /// Replaces the list of the mesh's own listeners, which are always refused. Port 0 stands for
    /// every port, and an unspecified address for all of this machine's.
    pub fn shun(&self, mesh: Vec<SocketAddr>) {
        let mut state = self.0.state.lock();
        if state.mesh != mesh {
            state.mesh = mesh;
            state.order(self.bounds(&state.mesh), None);
        }
    }

    /// Serves one sandbox, denying all, until the result is dropped. `key` comes back with its
    /// events, also those that follow the drop.
    pub fn admit(&self, key: Uuid, doors: Doors) -> Admission {
        let mut state = self.0.state.lock();
        state.last_number += 1;
        let (number, doors) = (state.last_number, Arc::new(doors));
        let key = Bytes::copy_from_slice(key.as_bytes());
        let seat = Seat { number, key, grant: Grant::default() };
        state.order(Change::Admit(seat.clone()), Some(doors.clone()));
        state.admitted.insert(number, (seat, doors));
        Admission { proxy: self.clone(), number }
    }

    fn bounds(&self, mesh: &[SocketAddr]) -> Change {
        fn texts(items: &[impl ToString]) -> Vec<String> {
            items.iter().map(ToString::to_string).collect()
        }
        let Settings { allow_private, block, .. } = &self.0.settings;
        let (allow_private, block, mesh) = (texts(allow_private), texts(block), texts(mesh));
        Change::Bounds(Bounds { allow_private, block, mesh })
    }

    /// The orders for a new process.
    fn begin(&self) -> mpsc::UnboundedReceiver<Queued> {
        let (sender, orders) = mpsc::unbounded_channel();
        let mut state = self.0.state.lock();
        state.orders = Some(sender);
        state.order(self.bounds(&state.mesh), None);
        for (seat, doors) in state.admitted.values() {
            state.order(Change::Admit(seat.clone()), Some(doors.clone()));
        }
        orders
    }

    async fn keep_running(
        &self,
        mut orders: mpsc::UnboundedReceiver<Queued>,
        audit: &impl Fn(Uuid, AuditEvent),
    ) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.run(orders, audit).await;
            for (attempt_uid, key) in std::mem::take(&mut self.0.state.lock().attempts) {
                let unknown = Outcome { attempt_uid, answer: None, unsent: false };
                tokio::spawn((self.0.ledger)(key, Matter::Outcome(unknown)));
            }
            let program = self.0.settings.program.display();
            tracing::error!(%error, %program, "the egress proxy is down, and nothing goes out");
            if began.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            orders = self.begin();
        }
    }

    async fn run(
        &self,
        mut orders: mpsc::UnboundedReceiver<Queued>,
        audit: &impl Fn(Uuid, AuditEvent),
    ) -> io::Result<Infallible> {
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Channel::new(ours)?;
        let mut child = Command::new(&self.0.settings.program)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (done, mut waiting) = (Notify::new(), None);
        let command = async {
            while let Some(Queued { change, doors, waiter }) = orders.recv().await {
                waiting = Some(waiter);
                let mut fds = Vec::new();
                if let Some(doors) = &doors {
                    fds.extend([doors.tcp.as_fd(), doors.dns.as_fd()]);
                }
                let carry_out = async {
                    channel.send(&Order { change: Some(change) }, &fds).await?;
                    done.notified().await;
                    io::Result::Ok(())
                };
                timeout(ORDER_TIMEOUT, carry_out).await??;
                waiting = None;
            }
            Err::<Infallible, _>(io::Error::other("another process has taken its place"))
        };
        let Err(error) = tokio::select! {
            failed = command => failed,
            failed = self.listen(&channel, &done, audit) => failed,
        };
        child.start_kill()?;
        let status = child.wait().await?;
        drop(waiting);
        Err(io::Error::other(format!("{error} ({status})")))
    }

    async fn listen(
        &self,
        channel: &Channel,
        done: &Notify,
        audit: &impl Fn(Uuid, AuditEvent),
    ) -> io::Result<Infallible> {
        loop {
            match channel.receive::<Report>().await?.0.news {
                Some(News::Done(())) => done.notify_one(),
                Some(News::Events(batch)) => {
                    let key = Uuid::from_slice(&batch.key).map_err(io::Error::other)?;
                    batch.events.into_iter().for_each(|event| audit(key, event));
                }
                Some(News::Warning(warning)) => tracing::warn!(warning, "from the egress proxy"),
                Some(News::Question(question)) => {
                    let key = Uuid::from_slice(&question.key).map_err(io::Error::other)?;
                    question.matter.into_iter().for_each(|matter| self.consult(key, matter));
                }
                None => {}
            }
        }
    }

    /// The process bounds how many of these it has open.
    fn consult(&self, key: Uuid, matter: Matter) {
        let (proxy, attempt) = (self.clone(), matter.attempt().to_owned());
        match matter {
            Matter::Claim(_) => self.0.state.lock().attempts.insert(attempt.clone(), key),
            Matter::Outcome(_) => self.0.state.lock().attempts.remove(&attempt),
        };
        tokio::spawn(async move {
            let ruling = (proxy.0.ledger)(key, matter).await;
            let mut state = proxy.0.state.lock();
            if ruling.kind() != ruling::Kind::Send {
                state.attempts.remove(&attempt);
            }
            state.order(Change::Reply(Reply { attempt, ruling }), None);
        });
    }
}

/// One sandbox's place in the proxy. Dropping it cuts the sandbox's connections.
pub struct Admission {
    proxy: Proxy,
    number: u64,
}

impl Admission {
    /// Returns once it is in force, or the proxy is down. Connections that it no longer allows are
    /// cut.
    pub async fn grant(&self, grant: Grant) {
        let done = {
            let mut state = self.proxy.0.state.lock();
            let Some((seat, _)) = state.admitted.get_mut(&self.number) else { return };
            seat.grant = grant;
            let change = Change::Grant(seat.clone());
            state.order(change, None)
        };
        done.await.ok();
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut state = self.proxy.0.state.lock();
        state.admitted.remove(&self.number);
        state.order(Change::Release(self.number), None);
    }
}
