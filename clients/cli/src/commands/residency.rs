//! The flags that say where a tenant's data may be.

use berth_client::{ReplicationRule, Residency};
use clap::Args;

use crate::parse;

#[derive(Args)]
pub struct ResidencyEdits {
    /// The only regions that it may use, this one among them
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', group = "change")]
    regions: Option<Vec<String>>,
    /// What to replicate: all, none, or K=V,... for what has those labels. End it with @REGION,...
    /// for only some of its regions. These replace its rules
    #[arg(long, value_name = "RULE", value_parser = rule, group = "change")]
    replicate: Option<Vec<Option<ReplicationRule>>>,
}

impl ResidencyEdits {
    /// Nothing if no flag was given.
    pub fn apply(self, old: Option<Residency>) -> Option<Residency> {
        let old = old.unwrap_or_default();
        (self.regions.is_some() || self.replicate.is_some()).then(|| Residency {
            regions: self.regions.unwrap_or(old.regions),
            replicate: self
                .replicate
                .map_or(old.replicate, |rules| rules.into_iter().flatten().collect()),
        })
    }
}

fn rule(text: &str) -> Result<Option<ReplicationRule>, String> {
    let (what, regions) = match text.rsplit_once('@') {
        Some((what, regions)) => (what, regions.split(',').map(String::from).collect()),
        None => (text, Vec::new()),
    };
    let labels = match what {
        "none" if regions.is_empty() => return Ok(None),
        "all" => <_>::default(),
        labels => labels.split(',').map(parse::pair).collect::<Result<_, _>>()?,
    };
    Ok(Some(ReplicationRule { labels, regions }))
}
