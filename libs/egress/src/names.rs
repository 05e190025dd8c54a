//! Stand-in addresses. A sandbox is never told a real address, and its lookups go nowhere. A name's
//! stand-in is a function of the name, so one that a guest has kept is good on any host.

use std::{collections::HashMap, mem, net::Ipv4Addr};

use berth_rules::Host;
use parking_lot::Mutex;

use crate::terms::Terms;

/// 198.18.0.0/15, but for its first /24, which has the guest and its gateway.
const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
const LAST: u32 = Ipv4Addr::new(198, 19, 255, 254).to_bits();
const KEPT_NAMES: usize = 1024;

/// Saved memory holds these addresses, so the function must not change.
pub fn stand_in(name: &str) -> Ipv4Addr {
    let [a, b, c, d, ..] = *blake3::hash(name.as_bytes()).as_bytes();
    Ipv4Addr::from_bits(FIRST + u32::from_be_bytes([a, b, c, d]) % (LAST - FIRST + 1))
}

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    (FIRST..=LAST).contains(&address.to_bits())
}

/// The names that one sandbox was lately given: the newer, and the older.
#[derive(Default)]
pub struct Names(Mutex<[HashMap<Ipv4Addr, String>; 2]>);

impl Names {
    pub fn answer(&self, name: &str) -> Ipv4Addr {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= KEPT_NAMES {
            *older = mem::take(newer);
        }
        let address = stand_in(name);
        newer.insert(address, name.into());
        address
    }

    /// What a connection to `address` is for. A stand-in whose name is not known is itself.
    pub fn behind(&self, address: Ipv4Addr, terms: &Terms) -> Host {
        let answered = self.0.lock();
        let name = answered.iter().chain([&terms.exact]).find_map(|names| names.get(&address));
        name.cloned().map_or(Host::Address(address.into()), Host::Name)
    }
}
