mod documents;
mod egress;
mod gates;
mod guards;
mod hosts;
mod scopes;

use berth_api::Fault;
use proptest::test_runner::{Config, RngSeed};

use crate::{Document, Egress, Host, Scope};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn read(file: impl AsRef<[u8]>) -> Result<(Egress, Scope), Fault> {
    let document = Document::parse(file.as_ref())?;
    let egress = Egress::compile(&document.policy.egress);
    let scope = Scope::compile(&document.policy.scope.clone().unwrap_or_default());
    egress.and_then(|egress| Ok((egress, scope?))).map_err(|problem| document.locate(problem))
}

fn egress(rules: &str) -> Egress {
    read(format!("name: test\negress: [{rules}]")).unwrap().0
}

fn host(text: &str) -> Host {
    Host::parse(text).unwrap()
}
