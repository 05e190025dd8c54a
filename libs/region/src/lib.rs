//! Other regions. No call waits for one: a change is noted in its service's [`Outbox`] by the
//! transaction that makes it, and sent from there. Regions only ever push, so the one that has a
//! tenant's data decides where that goes.

mod backlog;
mod courier;
mod destinations;
mod outbox;
mod peers;

pub use self::{
    outbox::{Outbox, Parcel},
    peers::{Options, Regions},
};
