//! A policy as a file. JSON is YAML, so one parser reads both.

use std::{borrow::Cow, collections::BTreeMap};

use berth_api::{
    Fault,
    policy::v1::{EffectRule, EgressRule, Injection, Policy, Scope},
};
use serde::Deserialize;
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use crate::{DOCUMENT_BYTES, Problem};

/// A file that has the right shape. What it says is not yet checked.
#[derive(Debug)]
pub struct Document {
    pub policy: Policy,
    lines: Lines,
}

type Field<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Spanned<String>,
    labels: Field<BTreeMap<String, String>>,
    egress: Option<Vec<Spanned<FileRule>>>,
    scope: Option<FileScope>,
    #[serde(default, alias = "requireHandoff")]
    require_handoff: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileRule {
    preset: Field<String>,
    host: Field<String>,
    cidr: Field<String>,
    #[serde(default, deserialize_with = "given")]
    ports: Field<Vec<u32>>,
    #[serde(default, deserialize_with = "given")]
    methods: Field<Vec<String>>,
    #[serde(default, deserialize_with = "given")]
    paths: Field<Vec<String>>,
    inject: Field<FileInjection>,
    #[serde(default, deserialize_with = "given")]
    effect: Field<FileEffect>,
    #[serde(default)]
    approval: bool,
    #[serde(default, deserialize_with = "given")]
    model: Field<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true, or any of `key`, `fields`, `approval` and `action`")]
enum FileEffect {
    Plain(bool),
    Detailed(EffectDetails),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EffectDetails {
    key: String,
    fields: Vec<String>,
    approval: bool,
    action: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FileInjection {
    header: String,
    value: String,
    username: String,
    password: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileScope {
    #[serde(alias = "readOnly")]
    read_only: Option<Vec<Spanned<String>>>,
    hidden: Option<Vec<Spanned<String>>>,
    writable: Option<Vec<Spanned<String>>>,
}

/// Keeps a key with nothing after it apart from no key.
fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Field<T>, D::Error> {
    Spanned::deserialize(from).map(Some)
}

/// Words the parser's complaints for the author of a policy.
struct Plainly;

impl MessageFormatter for Plainly {
    fn format_message<'a>(&self, error: &'a Error) -> Cow<'a, str> {
        let expected = match error {
            // Ports are the only numbers in a policy.
            Error::InvalidScalar { ty: "u32", .. } => "a port number",
            Error::Unexpected { expected: "sequence start", .. } => "a list in [ ]",
            Error::Unexpected { expected: "mapping start", .. } => "keys with values",
            Error::Unexpected { expected: "string scalar", .. } => "one text",
            _ => return UserMessageFormatter.format_message(error),
        };
        format!("expected {expected}").into()
    }
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        if bytes.len() > DOCUMENT_BYTES {
            return Err(Fault::invalid("document", format!("it may have {DOCUMENT_BYTES} bytes")));
        }
        let file: File = serde_saphyr::from_reader(bytes).map_err(|error| {
            let cause = error.without_snippet().render_with_formatter(&Plainly);
            let fault = Fault::invalid("document", cause);
            error.location().into_iter().fold(fault, |fault, at| fault.with("line", at.line()))
        })?;
        let mut lines = Lines::default();
        let rules = file.egress.into_iter().flatten().enumerate();
        let egress = rules.map(|(position, rule)| lines.rule(position, rule));
        let egress = egress.collect::<Result<_, _>>().map_err(|problem| lines.locate(problem))?;
        let scope = file.scope.map(|scope| Scope {
            read_only: lines.list("scope.read_only", scope.read_only),
            hidden: lines.list("scope.hidden", scope.hidden),
            writable: lines.list("scope.writable", scope.writable),
        });
        let name = lines.note("name".into(), file.name);
        let labels = file.labels.map(|it| lines.note("labels".into(), it)).unwrap_or_default();
        let require_handoff = file.require_handoff;
        let policy = Policy { name, labels, egress, scope, require_handoff, ..Policy::default() };
        Ok(Self { policy, lines })
    }

    /// A refusal that has the problem's line in this file.
    pub fn locate(&self, problem: Problem) -> Fault {
        self.lines.locate(problem)
    }
}

/// The line of each field.
#[derive(Debug, Default)]
struct Lines(BTreeMap<String, u64>);

impl Lines {
    fn note<T>(&mut self, field: String, found: Spanned<T>) -> T {
        self.0.insert(field, found.referenced.line());
        found.value
    }

    fn list(&mut self, field: &str, items: Option<Vec<Spanned<String>>>) -> Vec<String> {
        let items = items.into_iter().flatten().enumerate();
        items.map(|(position, item)| self.note(format!("{field}[{position}]"), item)).collect()
    }

    fn rule(&mut self, position: usize, rule: Spanned<FileRule>) -> Result<EgressRule, Problem> {
        let rule = self.note(format!("egress[{position}]"), rule);
        let field = |key: &str| format!("egress[{position}].{key}");
        let [preset, host, cidr] =
            [("preset", rule.preset), ("host", rule.host), ("cidr", rule.cidr)].map(
                |(key, text)| text.map(|text| self.note(field(key), text)).unwrap_or_default(),
            );
        let inject = rule.inject.map(|inject| {
            let FileInjection { header, value, username, password } =
                self.note(field("inject"), inject);
            Injection { header, value, username, password }
        });
        let effect = match rule.effect.map(|effect| self.note(field("effect"), effect)) {
            Some(FileEffect::Detailed(details)) => Some(details),
            Some(FileEffect::Plain(true)) => Some(EffectDetails::default()),
            Some(FileEffect::Plain(false)) | None => rule.approval.then(EffectDetails::default),
        };
        let effect = effect.map(|EffectDetails { key, fields, approval, action }| EffectRule {
            key,
            fields,
            approval: approval || rule.approval,
            action,
        });
        let model = rule.model.map(|model| self.note(field("model"), model));
        if model.as_ref().is_some_and(|model| model.trim().is_empty()) {
            return Err(Problem::new(field("model"), "it is empty: leave it out to allow any"));
        }
        Ok(EgressRule {
            effect,
            model: model.unwrap_or_default(),
            ports: self.limit(field("ports"), rule.ports)?,
            methods: self.limit(field("methods"), rule.methods)?,
            paths: self.limit(field("paths"), rule.paths)?,
            preset,
            host,
            cidr,
            inject,
        })
    }

    /// In the API an empty list limits nothing, which is not what one looks like in a file.
    fn limit<T>(&mut self, field: String, items: Field<Vec<T>>) -> Result<Vec<T>, Problem> {
        match items.map(|items| self.note(field.clone(), items)) {
            Some(items) if items.is_empty() => Err(Problem::new(
                field,
                "it is empty, which may mean all or none: leave it out for all",
            )),
            items => Ok(items.unwrap_or_default()),
        }
    }

    fn locate(&self, problem: Problem) -> Fault {
        let line = self.0.get(&problem.field).copied();
        let fault = Fault::from(problem);
        line.into_iter().fold(fault, |fault, line| {
            Fault { message: format!("line {line}: {}", fault.message), ..fault }.with("line", line)
        })
    }
}
