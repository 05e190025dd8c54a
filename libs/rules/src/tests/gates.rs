use berth_api::{mesh::v1::Gate, policy::v1 as api};
use proptest::{collection::vec, prelude::*};

use super::seeded;
use crate::{Access::*, Scope, scope_behind};

#[test]
fn a_closed_gate_lets_nothing_be_written_and_reveals_nothing() {
    let policy = api::Scope { hidden: vec!["key".into()], ..Default::default() };
    for (briefing, open, required, access) in [
        (false, false, false, Writable),
        (false, false, true, ReadOnly),
        (true, false, false, ReadOnly),
        (false, true, true, Writable),
    ] {
        let gate = Gate { briefing, open, ..Default::default() };
        let scope = scope_behind(&gate, Some(&policy), required).unwrap();
        assert_eq!((scope.access(b"work"), scope.access(b"key")), (access, Hidden), "{gate:?}");
    }
}

const PATH: &str = "[ab](/[ab]){0,2}";

fn scopes() -> impl Strategy<Value = api::Scope> {
    let lists = [(); 3].map(|()| vec(PATH, 0..3));
    lists
        .prop_map(|[read_only, hidden, writable]| api::Scope { read_only, hidden, writable })
        .prop_filter("it names a path twice", |scope| Scope::compile(scope).is_ok())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_path_is_held_to_the_stricter_of_policy_and_session(
        policy in scopes(), session in scopes(), path in PATH,
    ) {
        let each = [&policy, &session].map(|it| Scope::compile(it).unwrap().access(path.as_bytes()));
        let stricter = [Hidden, ReadOnly, Writable].into_iter().find(|it| each.contains(it));
        let gate = Gate { open: true, scopes: vec![session], ..Default::default() };
        let both = scope_behind(&gate, Some(&policy), true).unwrap();
        prop_assert_eq!(Some(both.access(path.as_bytes())), stricter);
    }
}
