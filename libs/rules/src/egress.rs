//! What may go out. Rules only allow, so their order matters only in which of them is named.

use std::collections::BTreeSet;

use berth_api::{limits::quote, policy::v1::EgressRule};
use http::Method;

use crate::{CREDENTIAL_BYTES, Guards, Host, Problem, RULES, Rule, host::Pattern, path};

/// The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Egress {
    rules: Vec<Rule>,
}

/// What becomes of a connection that is allowed.
#[derive(Debug, PartialEq, Eq)]
pub enum Route<'a> {
    /// Its bytes go through untouched.
    Pass(&'a Rule),
    /// It must carry HTTP, and [`Egress::request`] decides each request.
    Inspect,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Allowed<'a> {
    /// The rule to name: the first that adds a credential, or else the first.
    pub rule: &'a Rule,
    /// Those whose credentials are added, over TLS. Of two for one header, the first wins.
    pub injecting: Vec<&'a Rule>,
}

/// Says what was nearest to being allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Denial(pub String);

impl Egress {
    pub fn compile(rules: &[EgressRule]) -> Result<Self, Problem> {
        if rules.len() > RULES {
            let cause = format!("there are {} rules, and the limit is {RULES}", rules.len());
            return Err(Problem::new("egress", cause));
        }
        let rules = rules.iter().enumerate().map(|(position, rule)| Rule::compile(position, rule));
        Ok(Self { rules: rules.collect::<Result<_, _>>()? })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Each secret that a rule names, after the field that names it.
    pub fn secrets(&self) -> impl Iterator<Item = (String, &str)> {
        self.rules.iter().flat_map(|rule| {
            let ids = rule.credential.iter().flat_map(|credential| credential.secrets());
            ids.map(|id| (format!("{}.inject", rule.field), id))
        })
    }

    /// A proxy's memory grows with this size, and a rotation can change it.
    pub fn check_size<'a>(&self, secret: impl Fn(&str) -> Option<&'a [u8]>) -> Result<(), Problem> {
        let credentials = self.rules.iter().flat_map(|rule| &rule.credential);
        let bytes: usize = credentials.flat_map(|it| it.render(&secret)).map(|it| it.len()).sum();
        if bytes > CREDENTIAL_BYTES {
            let cause =
                format!("its credentials have {bytes} bytes, and may have {CREDENTIAL_BYTES}");
            return Err(Problem::new("egress", cause));
        }
        Ok(())
    }

    /// The names that rules give in full.
    pub fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(|rule| &rule.patterns).filter_map(|pattern| match pattern {
            Pattern::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The domains in or below which TLS may have to be opened. The empty one is above all names.
    pub fn inspected_domains(&self) -> BTreeSet<&str> {
        let rules = self.rules.iter().filter(|rule| rule.is_narrow() || rule.must_read());
        let domains = rules.flat_map(|rule| &rule.patterns).filter_map(|pattern| match pattern {
            Pattern::Name(name) | Pattern::Below(name) => Some(name.trim_start_matches('.')),
            Pattern::AnyName => Some(""),
            Pattern::Range(_) => None,
        });
        domains.collect()
    }

    pub fn lookup(&self, host: &Host) -> Result<&Rule, Denial> {
        let rule = self.rules.iter().find(|rule| rule.names(host));
        rule.ok_or_else(|| Denial(format!("no rule allows {host}")))
    }

    pub fn connection(&self, host: &Host, port: u16) -> Result<Route<'_>, Denial> {
        let rules = self.at(host, port)?;
        let read = rules.iter().any(|rule| rule.must_read());
        let open = rules.into_iter().find(|rule| !rule.is_narrow() && !read);
        Ok(open.map_or(Route::Inspect, Route::Pass))
    }

    /// `path` is as it is on the wire, without the query.
    pub fn request(
        &self,
        host: &Host,
        port: u16,
        method: &Method,
        path: &str,
    ) -> Result<Allowed<'_>, Denial> {
        let rules = self.at(host, port)?;
        if rules.iter().any(|rule| rule.is_guarded()) && path::may_climb(path) {
            return Err(Denial(format!(
                "{host} has effects or models, so no path there may have .. in it"
            )));
        }
        let admits = |rule: &&Rule| rule.takes_method(method) && rule.takes_path(path);
        let Some(first) = rules.iter().copied().find(admits) else {
            return Err(nearest(&rules, method, path));
        };
        let mut headers = BTreeSet::new();
        let injecting = Vec::from_iter(rules.iter().copied().filter(admits).filter(|rule| {
            rule.credential.as_ref().is_some_and(|it| headers.insert(it.header.to_string()))
        }));
        Ok(Allowed { rule: injecting.first().unwrap_or(&first), injecting })
    }

    pub fn guards(&self, host: &Host, port: u16, method: &Method, path: &str) -> Guards {
        Guards::of(self.at(host, port).into_iter().flatten(), method, path)
    }

    /// Whether some requests to it have [`Guards`].
    pub fn is_guarded(&self, host: &Host, port: u16) -> bool {
        self.at(host, port).into_iter().flatten().any(Rule::is_guarded)
    }

    /// Never empty.
    fn at(&self, host: &Host, port: u16) -> Result<Vec<&Rule>, Denial> {
        let rules = self.rules.iter().filter(|rule| rule.ports.contains(&port) && rule.names(host));
        let rules = Vec::from_iter(rules);
        if rules.is_empty() {
            let rule = self.lookup(host)?;
            let ports = list(&rule.ports);
            return Err(Denial(format!(
                "no rule allows {host}:{port}; {rule} has the ports {ports}"
            )));
        }
        Ok(rules)
    }
}

fn nearest(rules: &[&Rule], method: &Method, path: &str) -> Denial {
    let shown = quote(path);
    let detail = match rules.iter().find(|rule| rule.takes_path(path)) {
        Some(rule) => format!("{rule} has the methods {}", list(&rule.methods)),
        None if path::may_climb(path) => "the path could be read as having .. in it".into(),
        None => format!("{} has the paths {}", rules[0], list(&rules[0].paths)),
    };
    Denial(format!("no rule allows {method:.32} {shown}; {detail}", method = method.as_str()))
}

fn list(items: &[impl ToString]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")
}
