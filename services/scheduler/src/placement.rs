//! Placement, as a pure function. Files cannot yet move between hosts, so a tenant is placed once:
//! all that it makes stays on that host, where any image, volume and snapshot can be combined.

pub struct Candidate {
    pub host: String,
    /// Unknown while Redis is away.
    pub alive: Option<bool>,
    pub memory_bytes: u64,
    pub tenants: u64,
}

/// The live host with the most memory for each tenant. Silent hosts are a last resort and not ruled
/// out, since all look silent for a moment after Redis restarts.
pub fn choose(candidates: &[Candidate]) -> Option<&str> {
    let merit =
        |host: &&Candidate| (host.alive != Some(false), host.memory_bytes / (host.tenants + 1));
    candidates.iter().rev().max_by_key(merit).map(|chosen| chosen.host.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(id: &str, alive: Option<bool>, memory_bytes: u64, tenants: u64) -> Candidate {
        Candidate { host: id.into(), alive, memory_bytes, tenants }
    }

    #[test]
    fn prefers_the_most_room_and_then_the_first() {
        let hosts = [host("a", None, 64, 7), host("b", None, 32, 1), host("c", None, 16, 0)];
        assert_eq!(choose(&hosts), Some("b"));
    }

    #[test]
    fn a_silent_host_is_the_last_resort() {
        assert_eq!(
            choose(&[host("a", Some(false), 64, 0), host("b", Some(true), 1, 9)]),
            Some("b")
        );
        assert_eq!(choose(&[host("a", Some(false), 64, 0)]), Some("a"));
        assert_eq!(choose(&[]), None);
    }
}
