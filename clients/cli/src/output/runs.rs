//! What people see of manifests, effects and workflows.

use berth_api::{name::id_of, policy::v1::Way};
use berth_client::{EditReview, Effect, Manifest};

use super::{
    Printer, note,
    resources::{Fields, Resource},
    text::{escape, pairs, size, time, word},
};

impl Resource for Manifest {
    const MESSAGE: &str = berth_show::manifest::MESSAGE;
    const LIST: &str = "snapshot.v1.ListManifestsResponse";
    const COLUMNS: &[&str] = &["name", "sandbox", "model", "unpinned", "created", "labels"];

    fn fields(&self) -> Fields {
        vec![
            ("name", id_of(&self.name).into()),
            ("sandbox", self.sandbox.clone()),
            ("model", self.model.clone()),
            ("unpinned", self.unpinned.len().to_string()),
            ("created", time(self.create_time)),
            ("labels", pairs(&self.labels)),
        ]
    }
}

impl Resource for Effect {
    const MESSAGE: &str = "policy.v1.Effect";
    const LIST: &str = "policy.v1.ListEffectsResponse";
    const COLUMNS: &[&str] = &["name", "state", "sandbox", "method", "url", "status", "updated"];

    fn fields(&self) -> Fields {
        let cut = self.body_bytes > self.body.len() as u64;
        let rest =
            if cut { format!("… ({} in all)", size(self.body_bytes)) } else { String::new() };
        vec![
            ("name", id_of(&self.name).into()),
            ("state", word(self.state().as_str_name()).replace(' ', "-")),
            ("sandbox", self.sandbox.clone()),
            ("method", self.method.clone()),
            ("url", self.url.clone()),
            ("body", escape(&self.body) + &rest),
            ("action", self.action.clone()),
            ("status", if self.status == 0 { String::new() } else { self.status.to_string() }),
            ("decided by", self.decided_by.clone()),
            ("created", time(self.create_time)),
            ("updated", time(self.update_time)),
        ]
    }
}

pub fn way(way: &Way) -> String {
    if way.calls.is_empty() { "finished".into() } else { way.calls.join(", ") }
}

/// What a fork, restore or merge means outside.
pub fn review(review: &EditReview) -> impl Iterator<Item = String> {
    let crossed = review.crossed.iter().map(|effect @ Effect { name, method, url, .. }| {
        format!("crosses {}: {method} {url} ({})", id_of(name), word(effect.state().as_str_name()))
    });
    let more = "crosses more effects: `berth effect list` shows all";
    let ways = review.ways.iter().map(|it| format!("a safe way on: {}", way(it)));
    crossed.chain(review.more_crossed.then(|| more.into())).chain(ways)
}

impl Printer {
    /// Tells people of it. JSON has it already.
    pub fn review(self, edit: &Option<EditReview>) {
        edit.iter().filter(|_| !self.json).flat_map(review).for_each(|line| note(&line));
    }
}
