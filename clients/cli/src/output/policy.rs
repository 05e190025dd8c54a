//! What people see of a policy.

use berth_api::{
    name::id_of,
    policy::v1::{EffectRule, EgressRule, Injection},
};
use berth_client::Policy;

use super::{
    resources::{Fields, Resource},
    text::{pairs, time},
};

impl Resource for Policy {
    const MESSAGE: &str = "policy.v1.Policy";
    const LIST: &str = "policy.v1.ListPoliciesResponse";
    const COLUMNS: &[&str] = &["name", "version", "rules", "updated", "labels"];

    fn fields(&self) -> Fields {
        let scope = self.scope.clone().unwrap_or_default();
        let mut fields = vec![
            ("name", id_of(&self.name).into()),
            ("version", self.version.to_string()),
            ("rules", self.egress.len().to_string()),
        ];
        let rules = self.egress.iter().enumerate();
        fields.extend(rules.map(|(at, it)| ("egress", format!("[{at}] {}", rule(it)))));
        fields.extend([
            ("read only", scope.read_only.join(", ")),
            ("hidden", scope.hidden.join(", ")),
            ("writable", scope.writable.join(", ")),
            ("require handoff", if self.require_handoff { "yes" } else { "" }.into()),
            ("updated", time(self.update_time)),
            ("created", time(self.create_time)),
            ("labels", pairs(&self.labels)),
            ("uid", self.uid.clone()),
        ]);
        fields
    }
}

fn rule(rule: &EgressRule) -> String {
    let ports: Vec<_> = rule.ports.iter().map(u32::to_string).collect();
    let parts = [
        ("preset", rule.preset.clone()),
        ("host", rule.host.clone()),
        ("cidr", rule.cidr.clone()),
        ("ports", ports.join(", ")),
        ("methods", rule.methods.join(", ")),
        ("paths", rule.paths.join(", ")),
        ("inject", rule.inject.as_ref().map(injection).unwrap_or_default()),
        ("effect", rule.effect.as_ref().map(effect).unwrap_or_default()),
        ("model", rule.model.clone()),
    ];
    let parts = parts.iter().filter(|(_, value)| !value.is_empty());
    parts.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join("; ")
}

fn injection(Injection { header, value, username, password }: &Injection) -> String {
    match header.is_empty() {
        true => format!("Basic {username}:{password}"),
        false => format!("{header}: {value}"),
    }
}

fn effect(EffectRule { key, fields, approval, action }: &EffectRule) -> String {
    let parts = [("key", key.clone()), ("fields", fields.join(" ")), ("action", action.clone())];
    let parts = parts.iter().filter(|(_, value)| !value.is_empty());
    let start = if *approval { "after approval" } else { "once" };
    parts.fold(start.into(), |text, (name, value)| format!("{text}, {name} {value}"))
}
