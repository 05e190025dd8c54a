//! A grant, made ready for use. It never changes: a new grant makes new terms.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use berth_api::mesh::v1::Grant;
use berth_rules::{Credential, Egress, Host, Route, Unusable};
use bytes::Bytes;
use http::{HeaderName, HeaderValue};

use crate::{
    leaf::Signer,
    mask::{self, Patterns},
    names::stand_in,
    refusal::Refusal,
};

/// Of the forms of the secrets that a host no longer gets, and may yet echo.
const RETIRED_FORMS: usize = 64;
/// Of the hosts that no longer get any secret.
const RETIRED_HOSTS: usize = 64;
/// Of all those forms together.
const RETIRED_BYTES: usize = 1 << 20;

pub struct Terms {
    pub policy: String,
    pub version: u64,
    pub egress: Egress,
    /// The names that rules give in full, by their stand-in addresses.
    pub exact: HashMap<std::net::Ipv4Addr, String>,
    pub signer: Option<Signer>,
    /// Why the grant's rules are not in force, if they are not.
    flaw: Option<String>,
    secrets: BTreeMap<String, Bytes>,
    /// The names of injected headers, as the policy spells them.
    spellings: Vec<String>,
    masks: HashMap<String, Masks>,
}

/// What to hide in one host's answers. Only its own secrets, so that no other host can test a guess.
#[derive(Default)]
struct Masks {
    forms: Vec<Bytes>,
    patterns: OnceLock<Arc<Patterns>>,
}

impl Terms {
    pub fn new(grant: Grant, before: Option<&Self>) -> Self {
        let secret = |id: &str| grant.secrets.get(id).map(|value| &value[..]);
        let compiled =
            Egress::compile(&grant.egress).and_then(|it| it.check_size(secret).map(|()| it));
        let flaw =
            compiled.as_ref().err().map(|it| format!("this host cannot use the policy: {it}"));
        let egress = compiled.unwrap_or_default();
        let injections = grant.egress.iter().filter_map(|rule| rule.inject.as_ref());
        let mut terms = Self {
            policy: grant.policy_id,
            version: grant.policy_version,
            exact: egress.exact_names().map(|name| (stand_in(name), name.into())).collect(),
            signer: Signer::new(&grant.issuer_certificate, &grant.issuer_key, &egress),
            spellings: injections.map(|injection| injection.header.clone()).collect(),
            secrets: grant.secrets,
            masks: HashMap::new(),
            egress,
            flaw,
        };
        terms.masks = terms.masks_after(before);
        terms
    }

    fn masks_after(&self, before: Option<&Self>) -> HashMap<String, Masks> {
        let mut masks = HashMap::<_, Masks>::new();
        let mut known = HashMap::new();
        for rule in self.egress.rules() {
            let Some(credential) = &rule.credential else { continue };
            let Ok(header) = self.render(credential) else { continue };
            for host in rule.hosts() {
                let forms = &mut masks.entry(host).or_default().forms;
                for (id, value) in
                    credential.secrets().filter_map(|id| self.secrets.get_key_value(id))
                {
                    forms.extend_from_slice(known.entry(id).or_insert_with(|| mask::forms(value)));
                }
                forms.extend(mask::basic_form(&header));
            }
        }
        // Many rules may name one secret, and its copies would use up the room for retired forms.
        for Masks { forms, .. } in masks.values_mut() {
            forms.sort();
            forms.dedup();
        }
        let (most, mut bytes) = (masks.len() + RETIRED_HOSTS, 0);
        for (host, old) in before.iter().flat_map(|terms| &terms.masks) {
            if masks.len() < most || masks.contains_key(host) {
                let forms = &mut masks.entry(host.clone()).or_default().forms;
                let retired = old.forms.iter().filter(|form| !forms.contains(form));
                let retired = retired.take(RETIRED_FORMS).take_while(|form| {
                    bytes += form.len();
                    bytes <= RETIRED_BYTES
                });
                let retired = Vec::from_iter(retired.cloned());
                forms.extend(retired);
            }
        }
        masks
    }

    pub fn route(&self, host: &Host, port: u16) -> Result<Route<'_>, Refusal> {
        self.egress.connection(host, port).map_err(|denial| self.explain(denial))
    }

    pub fn explain(&self, denial: berth_rules::Denial) -> Refusal {
        match &self.flaw {
            Some(flaw) => Refusal::denied(flaw),
            None if self.policy.is_empty() => {
                Refusal::denied(format!("{denial}: no policy is in force for the sandbox"))
            }
            None => denial.into(),
        }
    }

    pub fn render(&self, credential: &Credential) -> Result<HeaderValue, Unusable> {
        credential.render(|id| self.secrets.get(id).map(|value| &value[..]))
    }

    pub fn spelling<'a>(&'a self, header: &'a HeaderName) -> &'a str {
        match self.spellings.iter().find(|text| text.eq_ignore_ascii_case(header.as_str())) {
            Some(text) => text,
            None if header == http::header::AUTHORIZATION => "Authorization",
            None => header.as_str(),
        }
    }

    pub fn patterns(&self, host: &Host) -> Option<Arc<Patterns>> {
        let Host::Name(name) = host else { return None };
        let masks = self.masks.get(name).filter(|masks| !masks.forms.is_empty())?;
        Some(masks.patterns.get_or_init(|| Patterns::new(&masks.forms).into()).clone())
    }
}
