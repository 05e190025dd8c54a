//! Effects and pinned models. Unlike all else in a rule they restrict, so they hold for a request
//! whichever rule allows it, and for every spelling of its path that a server might accept.

use std::cmp::Reverse;

use berth_api::{limits::quote, policy::v1::EffectRule};
use http::{HeaderName, Method};

use crate::{ITEMS, Rule, path};

const NAME_BYTES: usize = 128;
const USUAL_KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    /// The header that has an action's idempotency key.
    pub key: Option<HeaderName>,
    pub fields: Vec<String>,
    pub approval: bool,
    pub action: String,
}

/// What one request is held to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guards {
    /// That of the rule that names an action, and then has the longest path, and then comes first. It
    /// needs approval if any of them says so.
    pub effect: Option<Effect>,
    /// If there are any, it must name one of them.
    pub models: Vec<String>,
}

impl Effect {
    pub(crate) fn compile(rule: &EffectRule) -> Result<Self, String> {
        let key = match rule.key.trim() {
            "" => Some(USUAL_KEY),
            name if name.eq_ignore_ascii_case("none") => None,
            name => Some(name.parse().map_err(|_| format!("{} is no header", quote(name)))?),
        };
        if rule.fields.len() > ITEMS {
            return Err(format!("it may have {ITEMS} fields"));
        }
        let fields = rule.fields.iter().map(|field| name(field)?.ok_or("a field is empty".into()));
        Ok(Self {
            key,
            fields: fields.collect::<Result<_, String>>()?,
            approval: rule.approval,
            action: name(&rule.action)?.unwrap_or_default(),
        })
    }
}

pub(crate) fn name(text: &str) -> Result<Option<String>, String> {
    match text.trim() {
        "" => Ok(None),
        name if name.len() <= NAME_BYTES && !name.contains(char::is_control) => {
            Ok(Some(name.into()))
        }
        name => Err(format!("{} must be one line of at most {NAME_BYTES} bytes", quote(name))),
    }
}

impl Guards {
    pub(crate) fn of<'a>(
        rules: impl Iterator<Item = &'a Rule>,
        method: &Method,
        path: &str,
    ) -> Self {
        let method = method.as_str().to_ascii_uppercase();
        let reads = ["GET", "HEAD", "OPTIONS"].contains(&method.as_str());
        let (mut models, mut effects) = (Vec::new(), Vec::new());
        for rule in rules.filter(|rule| rule.is_guarded()) {
            let named = rule.methods.iter().any(|it| *it == method.as_str());
            let reached = rule.paths.iter().filter(|prefix| path::may_reach(path, prefix));
            let fit = reached.map(String::len).max().or(rule.paths.is_empty().then_some(0));
            let Some(fit) = fit.filter(|_| named || rule.methods.is_empty()) else { continue };
            models.extend(rule.model.clone());
            effects.extend(rule.effect.as_ref().filter(|_| named || !reads).map(|it| (it, fit)));
        }
        let approval = effects.iter().any(|(effect, _)| effect.approval);
        let best =
            effects.iter().min_by_key(|(effect, fit)| (effect.action.is_empty(), Reverse(*fit)));
        Self { effect: best.map(|&(effect, _)| Effect { approval, ..effect.clone() }), models }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
