//! One egress rule, checked.

use std::fmt;

use berth_api::{limits::quote, policy::v1::EgressRule};
use http::Method;

use crate::{Credential, Effect, Host, ITEMS, Problem, guard, host::Pattern, path, presets};

const DEFAULT_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Such as `egress[2]`.
    pub(crate) field: String,
    /// Such as `preset pypi`.
    subject: String,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) ports: Vec<u16>,
    pub(crate) methods: Vec<Method>,
    pub(crate) paths: Vec<String>,
    pub credential: Option<Credential>,
    pub(crate) effect: Option<Effect>,
    pub(crate) model: Option<String>,
}

impl Rule {
    pub(crate) fn compile(position: usize, rule: &EgressRule) -> Result<Self, Problem> {
        let field = format!("egress[{position}]");
        let at = |key: &'static str| {
            let field = format!("{field}.{key}");
            move |cause: String| Problem::new(field, cause)
        };
        let (subject, patterns) = match [&*rule.preset, &*rule.host, &*rule.cidr].map(str::trim) {
            [name, "", ""] if !name.is_empty() => {
                let name = name.to_lowercase();
                (format!("preset {name}"), preset(&name).map_err(at("preset"))?)
            }
            ["", host, ""] if !host.is_empty() => {
                let pattern = Pattern::host(host).map_err(at("host"))?;
                (format!("host {pattern}"), vec![pattern])
            }
            ["", "", range] if !range.is_empty() => {
                let pattern = Pattern::range(range).map_err(at("cidr"))?;
                if rule.ports.is_empty() || !rule.methods.is_empty() || !rule.paths.is_empty() {
                    let cause =
                        "a range is for plain TCP: it needs `ports`, and no methods or paths";
                    return Err(at("cidr")(cause.into()));
                }
                (format!("cidr {pattern}"), vec![pattern])
            }
            _ => {
                return Err(Problem::new(field, "give exactly one of `preset`, `host` and `cidr`"));
            }
        };
        if rule.inject.is_some()
            && (!rule.preset.is_empty() || !matches!(patterns[..], [Pattern::Name(_)]))
        {
            return Err(at("inject")("a secret goes to one `host`, with no wildcard".into()));
        }
        let effect = rule.effect.as_ref().map(Effect::compile).transpose().map_err(at("effect"))?;
        let model = guard::name(&rule.model).map_err(at("model"))?;
        if (effect.is_some() || model.is_some()) && !rule.cidr.trim().is_empty() {
            return Err(at("cidr")("a range is for plain TCP, with no effects or models".into()));
        }
        let credential = rule.inject.as_ref().map(Credential::compile).transpose();
        let ports = each(&rule.ports, |&number| port(number)).map_err(at("ports"))?;
        let prefix = |text: &String| {
            path::check_prefix(text).map_err(|why| format!("{} {why}", quote(text)))
        };
        Ok(Self {
            ports: if ports.is_empty() { DEFAULT_PORTS.into() } else { ports },
            methods: each(&rule.methods, |name| method(name)).map_err(at("methods"))?,
            paths: each(&rule.paths, prefix).map_err(at("paths"))?,
            credential: credential.map_err(at("inject"))?,
            effect,
            model,
            field,
            subject,
            patterns,
        })
    }

    /// Its names, wildcards and ranges, with a preset spelled out.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.patterns.iter().map(Pattern::to_string)
    }

    pub(crate) fn names(&self, host: &Host) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(host))
    }

    /// Whether it allows some requests and not others.
    pub fn is_narrow(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    /// Whether it has an effect or a model.
    pub fn is_guarded(&self) -> bool {
        self.effect.is_some() || self.model.is_some()
    }

    pub fn pins_model(&self) -> bool {
        self.model.is_some()
    }

    /// Whether no other rule can let its host's requests go by unread.
    pub(crate) fn must_read(&self) -> bool {
        self.credential.is_some() || self.is_guarded()
    }

    pub(crate) fn takes_method(&self, method: &Method) -> bool {
        self.methods.is_empty() || self.methods.contains(method)
    }

    pub(crate) fn takes_path(&self, path: &str) -> bool {
        let within = || self.paths.iter().any(|prefix| path::is_within(path, prefix));
        self.paths.is_empty() || within() && !path::may_climb(path)
    }
}

/// Such as `egress[2] (host api.example.com)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.field, self.subject)
    }
}

fn each<T, U>(items: &[T], read: impl Fn(&T) -> Result<U, String>) -> Result<Vec<U>, String> {
    if items.len() > ITEMS {
        return Err(format!("there are {}, and the limit is {ITEMS}", items.len()));
    }
    items.iter().map(read).collect()
}

fn preset(name: &str) -> Result<Vec<Pattern>, String> {
    let hosts = presets().get(name).ok_or_else(|| {
        let known = Vec::from_iter(presets().keys().map(String::as_str)).join(", ");
        format!("there is no preset {}, only {known}", quote(name))
    })?;
    hosts.iter().map(|host| Pattern::host(host)).collect()
}

fn port(number: u32) -> Result<u16, String> {
    let port = u16::try_from(number).ok().filter(|&port| port > 0);
    port.ok_or_else(|| format!("{number} is not from 1 to 65535"))
}

fn method(name: &str) -> Result<Method, String> {
    let is_word = name.trim().bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    let method = name.trim().to_ascii_uppercase().parse().ok().filter(|_| is_word);
    method.ok_or_else(|| format!("{} is not an HTTP method", quote(name)))
}
