//! What is said to a filter: one request and one answer on each connection. A filter may be older
//! than the agent that asks, so fields are added and never changed.

use berth_api::policy::v1::{AuditEvent, Scope};
use prost::{Enumeration, Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(oneof = "Order", tags = "1, 2, 3, 4, 5")]
    pub order: Option<Order>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Order {
    #[prost(message, tag = "1")]
    Enforce(Scope),
    #[prost(bool, tag = "2")]
    Reopening(bool),
    #[prost(message, tag = "3")]
    Flush(()),
    #[prost(message, tag = "4")]
    TakeDenials(()),
    #[prost(message, tag = "5")]
    Stop(()),
}

#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    /// Always set, so that silence is not taken for an answer.
    #[prost(bool, tag = "1")]
    pub given: bool,
    #[prost(string, optional, tag = "2")]
    pub failure: Option<String>,
    #[prost(enumeration = "Stale", tag = "3")]
    pub stale: i32,
    #[prost(message, repeated, tag = "4")]
    pub denials: Vec<AuditEvent>,
}

/// What a user of the mount that has caches of its own, as gVisor has, should drop after a change of
/// scope. The new scope holds whether it does or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum Stale {
    Nothing = 0,
    /// A file that may no longer be written is open for writing. Until that ends, nobody can map it.
    Handles = 1,
    /// It has seen a name that is now hidden, or has missed one that no longer is.
    Names = 2,
}
