//! A workflow as a file. JSON is YAML, so one parser reads both.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Fault, limits::quote};
use berth_rules::DOCUMENT_BYTES;
use berth_workflow::{Call, Contract, Malformed, Orders, Required};
use serde::Deserialize;

pub struct Document {
    pub contract: Contract,
    pub orders: Orders,
    additions: BTreeMap<String, Contract>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    results: Results,
    /// For each call whose action has another name.
    #[serde(default)]
    actions: BTreeMap<String, String>,
    orders: Option<Vec<Vec<String>>>,
    /// For each action that `orders` knows by another name.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    additions: BTreeMap<String, Results>,
}

type Results = BTreeMap<String, FileResult>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileResult {
    calls: Vec<String>,
    #[serde(default)]
    before: Vec<(String, String)>,
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        if bytes.len() > DOCUMENT_BYTES {
            return Err(Fault::invalid("document", format!("it may have {DOCUMENT_BYTES} bytes")));
        }
        let file: File = serde_saphyr::from_reader(bytes)
            .map_err(|error| Fault::invalid("document", error.without_snippet()))?;
        file.compile().map_err(|problem| Fault::invalid("document", problem))
    }

    /// With no name, nothing to do.
    pub fn addition(&self, name: &str) -> Result<Contract, Fault> {
        match self.additions.get(name) {
            None if name.is_empty() => Ok(Contract::finished()),
            None => Err(Fault::invalid(
                "edit.then",
                format!("the workflow has no addition {}", quote(name)),
            )),
            Some(addition) => Ok(addition.clone()),
        }
    }
}

impl File {
    fn compile(&self) -> Result<Document, Malformed> {
        let orders = match &self.orders {
            Some(orders) => {
                Orders::listed(orders.iter().map(|order| order.iter().map(String::as_str)))?
            }
            None => Orders::any(),
        };
        let additions = self
            .additions
            .iter()
            .map(|(name, results)| Ok((name.clone(), self.contract(results)?)));
        Ok(Document {
            contract: self.contract(&self.results)?,
            orders: self
                .labels
                .iter()
                .try_fold(orders, |orders, (action, label)| orders.with_label(action, label))?,
            additions: additions.collect::<Result<_, Malformed>>()?,
        })
    }

    fn contract(&self, results: &Results) -> Result<Contract, Malformed> {
        let names = BTreeSet::from_iter(results.values().flat_map(|result| &result.calls));
        let call = |name: &String| Call {
            name: name.clone(),
            action: self.actions.get(name).unwrap_or(name).clone(),
        };
        let required = results.iter().map(|(name, result)| Required {
            name: name.clone(),
            calls: result.calls.clone(),
            before: result.before.clone(),
        });
        Contract::new(names.into_iter().map(call).collect(), &Vec::from_iter(required))
    }
}
