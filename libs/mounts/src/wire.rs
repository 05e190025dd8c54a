//! What is said to a helper: one order and one answer on each connection. A helper may be older
//! than the agent that asks, so fields are added and never changed.

use std::{
    io,
    time::{SystemTime, UNIX_EPOCH},
};

use berth_api::{Fault, Reason, mesh::v1::MountGrant};
use berth_network::Fence;
use prost::{Message, Oneof};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

const MESSAGE_BYTES: u64 = 4 << 20;

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(oneof = "Order", tags = "1, 2, 3, 4")]
    pub order: Option<Order>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Order {
    #[prost(message, boxed, tag = "1")]
    Serve(Box<Terms>),
    /// Read from the store, and name an object that can be read through the mount.
    #[prost(message, tag = "2")]
    Check(()),
    #[prost(message, tag = "3")]
    Report(()),
    /// Report once all that has been closed is stored, or cannot be.
    #[prost(message, tag = "4")]
    Settle(()),
}

/// What a helper may reach, and with which credential.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Terms {
    #[prost(message, required, tag = "1")]
    pub grant: MountGrant,
    #[prost(string, repeated, tag = "2")]
    allow_private: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    block: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    mesh: Vec<String>,
    /// In all, since it started.
    #[prost(uint64, optional, tag = "5")]
    pub most_requests: Option<u64>,
}

impl std::fmt::Debug for Terms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Terms").finish_non_exhaustive()
    }
}

impl Terms {
    pub fn new(grant: &MountGrant, fence: &Fence) -> Self {
        fn texts(items: &[impl ToString]) -> Vec<String> {
            items.iter().map(ToString::to_string).collect()
        }
        Self {
            // The key opens all of a tenant's copies, so it stays with the agent.
            grant: MountGrant { copy_key: Default::default(), ..grant.clone() },
            allow_private: texts(&fence.allow_private),
            block: texts(&fence.block),
            mesh: texts(&fence.mesh),
            most_requests: None,
        }
    }

    pub(crate) fn fence(&self) -> io::Result<Fence> {
        Fence::parse(&self.allow_private, &self.block, &self.mesh)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Report {
    /// Always set, so that silence is not taken for an answer.
    #[prost(bool, tag = "1")]
    pub(crate) given: bool,
    /// What is wrong, if anything.
    #[prost(string, tag = "2")]
    pub problem: String,
    /// Set if that made the order fail.
    #[prost(string, tag = "3")]
    pub(crate) reason: String,
    #[prost(uint64, tag = "4")]
    pub requests: u64,
    #[prost(string, optional, tag = "5")]
    pub(crate) sample: Option<String>,
    /// How many closed files wait in the driver's cache.
    #[prost(uint64, tag = "6")]
    pub waiting: u64,
    #[prost(message, repeated, tag = "7")]
    pub unstored: Vec<Unstored>,
}

impl Report {
    pub(crate) fn failure(fault: Fault) -> Self {
        Self { reason: fault.reason.as_str().into(), problem: fault.message, ..Self::default() }
    }

    pub(crate) fn checked(self) -> Result<Self, Fault> {
        match self.reason.as_str() {
            "" => Ok(self),
            reason => {
                Err(Reason::parse(reason).unwrap_or(Reason::MountFailed).because(self.problem))
            }
        }
    }
}

/// A write that is not in the bucket.
#[derive(Clone, PartialEq, Message, serde::Serialize, serde::Deserialize)]
pub struct Unstored {
    /// Names the file, and says why.
    #[prost(string, tag = "1")]
    pub what: String,
    /// Milliseconds since 1970.
    #[prost(uint64, tag = "2")]
    time: u64,
}

impl Unstored {
    pub fn now(what: String) -> Self {
        Self { what, time: milliseconds(SystemTime::now()) }
    }

    pub fn is_since(&self, time: SystemTime) -> bool {
        self.time >= milliseconds(time)
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub async fn send(stream: &mut UnixStream, message: &impl Message) -> io::Result<()> {
    stream.write_all(&message.encode_to_vec()).await?;
    stream.shutdown().await
}

pub async fn receive<M: Message + Default>(stream: &mut UnixStream) -> io::Result<M> {
    let mut bytes = Vec::new();
    stream.take(MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    Ok(M::decode(&*bytes)?)
}
