//! What must hold of each parser that is Berth's own, whatever its input.

mod guest;
mod manifest;
mod policy;
mod tarball;

pub struct Parser {
    pub name: &'static str,
    /// Says whether the input was accepted, and panics if a promise is broken.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static PARSERS: [Parser; 6] = [
    Parser { name: "guest", check: guest::check, seeds: guest::seeds },
    Parser { name: "manifest", check: manifest::check, seeds: manifest::seeds },
    Parser { name: "policy", check: policy::check, seeds: policy::seeds },
    Parser { name: "proxy", check: berth_egress::fuzz::check, seeds: berth_egress::fuzz::seeds },
    Parser { name: "tarball", check: tarball::check, seeds: tarball::seeds },
    Parser { name: "tree", check: berth_tree::fuzz::check, seeds: berth_tree::fuzz::seeds },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seed_is_accepted_and_some_damage_to_it_is_not() {
        for Parser { name, check, seeds } in &PARSERS {
            let mut refused = 0;
            for seed in seeds() {
                assert!(check(&seed), "{name} refuses {}", seed.escape_ascii());
                for at in (0..seed.len()).step_by(1 + seed.len() / 200) {
                    let changed = [&seed[..at], &[!seed[at]], &seed[at + 1..]].concat();
                    refused += usize::from(!check(&seed[..at])) + usize::from(!check(&changed));
                }
            }
            assert!(refused > 0, "{name} refuses nothing");
        }
    }
}
