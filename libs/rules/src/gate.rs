//! What a session does to a policy's scope. It can only narrow it.

use berth_api::{mesh::v1::Gate, policy::v1 as api};

use crate::{Problem, Scope};

/// The scope that is in force behind a volume's gate.
pub fn scope_behind(
    gate: &Gate,
    policy: Option<&api::Scope>,
    require_handoff: bool,
) -> Result<Scope, Problem> {
    let closed = (gate.briefing || require_handoff && !gate.open).then(|| api::Scope {
        read_only: vec![".".into()],
        writable: Vec::from_iter(Some(gate.seed.clone()).filter(|seed| !seed.is_empty())),
        hidden: Vec::new(),
    });
    let mut scopes = policy.into_iter().chain(&gate.scopes).chain(&closed);
    scopes.try_fold(Scope::default(), |all, scope| {
        Ok(all.and(&Scope::compile_at_most(scope, usize::MAX)?))
    })
}
