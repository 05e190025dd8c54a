//! The resolver and proxy through which sandboxes reach the outside.
//!
//! A host agent holds a [`Proxy`], which keeps the program `berth-egress` running with no
//! privileges, and gives it each sandbox's doors and grant. All that reads a guest's bytes is in
//! that program, whose body is [`run`].

mod audit;
mod body;
mod channel;
mod clerk;
mod connection;
mod dial;
mod dns;
mod effect;
mod fields;
mod filter;
mod frames;
#[doc(hidden)]
pub mod fuzz;
mod greeting;
mod guard;
mod head;
mod http1;
mod http2;
mod leaf;
mod line;
mod mask;
mod masker;
mod messages;
mod names;
mod opening;
mod program;
mod refusal;
mod sandbox;
mod share;
mod socket;
mod supervisor;
mod terms;
#[cfg(test)]
mod tests;
mod tunnel;
mod wire;

pub use self::{
    channel::Matter,
    program::run,
    supervisor::{Admission, Proxy, Settings},
};
