//! The checker against brute force, on random calls and edits.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::Index};

use super::{
    brute::{self, Letter, Node, Results},
    random::{Draft, NAMES, check, listed, sound_drafts, ways_of},
};
use crate::{Answer, BranchId, Checkpoint, Consent, Fork, GroupId, Refusal, Run, Side};

/// Brute force is not asked about more calls in a result, or more results, than these.
const LONGEST: usize = 5;
const WIDEST: usize = 16;

#[derive(Clone, Debug)]
enum Event {
    Call(&'static str),
    Checkpoint,
    Fork(Fork, Draft, Draft),
    Replace(Index, Consent),
    Live(Index),
    Select(Side, Draft, Consent),
    Join(Draft),
}

fn events() -> impl Strategy<Value = Event> {
    let added = || sound_drafts(1, 2);
    let form = prop_oneof![Just(Fork::Choice), Just(Fork::Parallel)];
    let side = prop_oneof![Just(Side::Left), Just(Side::Right)];
    let consent = || prop_oneof![3 => Just(Consent::Given), 1 => Just(Consent::Withheld)];
    prop_oneof![
        10 => proptest::sample::select(&NAMES[..]).prop_map(Event::Call),
        1 => Just(Event::Checkpoint),
        3 => (form, added(), added()).prop_map(|(form, a, b)| Event::Fork(form, a, b)),
        1 => (any::<Index>(), consent()).prop_map(|(at, consent)| Event::Replace(at, consent)),
        1 => any::<Index>().prop_map(Event::Live),
        2 => (side, added(), consent()).prop_map(|(side, it, consent)| Event::Select(side, it, consent)),
        2 => added().prop_map(Event::Join),
    ]
}

/// A run, and what brute force knows of it.
#[derive(Clone)]
struct Twins {
    run: Run,
    tree: Node,
    sent: Vec<String>,
    checkpoints: Vec<(Checkpoint, Results)>,
}

fn copy(results: &Results, branch: BranchId) -> Results {
    let word = |word: &Vec<Letter>| word.iter().map(|it| Letter { branch, ..it.clone() }).collect();
    results.iter().map(|words| words.iter().map(word).collect()).collect()
}

impl Twins {
    /// Applies `event` to both at one node, unless it is for another kind of node. Returns whether the
    /// paper derives anything from it, and what the run said.
    fn apply(&mut self, path: &[usize], event: &Event) -> Option<(bool, Result<(), Refusal>)> {
        let Self { run, tree, sent, checkpoints } = self;
        let last = run.record.last_id;
        let (group, new) = (last + 1, |number| BranchId(last + number));
        let merged = |kept, added: &Draft| {
            Node::Then(vec![kept, Node::Branch(new(1), added.results(new(1)))])
        };
        let may_drop =
            |consent: &Consent, results| *consent == Consent::Given || brute::is_finished(results);
        let node = tree.at(path, matches!(event, Event::Call(_)));
        let (derived, said) = match (event, node.clone()) {
            (Event::Call(name), Node::Branch(id, results)) => {
                let rest = |words: &BTreeSet<Vec<Letter>>| -> BTreeSet<_> {
                    let fitting =
                        words.iter().filter(|it| it.first().is_some_and(|it| it.name == *name));
                    fitting.map(|word| word[1..].to_vec()).collect()
                };
                let left: Results = results.iter().map(rest).filter(|it| !it.is_empty()).collect();
                let mut first = results.iter().flatten().filter_map(|word| word.first());
                let action = first.find(|it| it.name == *name).map(|it| it.action.clone());
                let fresh = action.filter(|action| !sent.contains(action));
                let expected = if fresh.is_some() { Answer::Fresh } else { Answer::Recorded };
                sent.extend(fresh);
                let said = run.call(id, name).map(|answer| assert_eq!(answer, expected));
                ((!left.is_empty()).then_some(Node::Branch(id, left)), said)
            }
            (Event::Checkpoint, Node::Branch(id, results)) => {
                let said = run.checkpoint(id).map(|made| checkpoints.push((made, results)));
                (Some(node.clone()), said)
            }
            (Event::Fork(form, a, b), Node::Branch(id, results)) => {
                let arm = |id, added: &Draft| {
                    Node::Branch(id, brute::then(&copy(&results, id), &added.results(id)))
                };
                let arms = vec![arm(new(2), a), arm(new(3), b)];
                let derived = match form {
                    Fork::Choice => Node::Choice(group, None, arms),
                    Fork::Parallel => Node::Parallel(Some(group), arms),
                };
                let added = [&a.contract().unwrap(), &b.contract().unwrap()];
                (Some(derived), run.fork(id, *form, added).map(drop))
            }
            (Event::Replace(at, consent), Node::Branch(id, results)) => {
                let (checkpoint, saved) = at.get(checkpoints);
                let derived = Node::Branch(new(1), copy(saved, new(1)));
                let said = run.restore_replace(id, checkpoint, *consent).map(drop);
                (may_drop(consent, &results).then_some(derived), said)
            }
            (Event::Live(at), kept @ Node::Branch(id, _)) => {
                let (checkpoint, saved) = at.get(checkpoints);
                let arms = vec![kept, Node::Branch(new(2), copy(saved, new(2)))];
                (
                    Some(Node::Parallel(Some(group), arms)),
                    run.restore_live(id, checkpoint).map(drop),
                )
            }
            (Event::Select(side, added, consent), Node::Choice(id, chosen, arms)) => {
                let dropped = arms[1 - *side as usize].results().unwrap();
                let fits = chosen.is_none_or(|it| it == *side) && may_drop(consent, &dropped);
                let said =
                    run.merge_select(GroupId(id), *side, &added.contract().unwrap(), *consent);
                (fits.then(|| merged(arms[*side as usize].clone(), added)), said.map(drop))
            }
            (Event::Join(added), Node::Parallel(Some(id), arms)) => {
                let said = run.merge_join(GroupId(id), &added.contract().unwrap()).map(drop);
                (Some(merged(Node::Parallel(None, arms), added)), said)
            }
            _ => return None,
        };
        Some((derived.map(|derived| *node = derived).is_some(), said))
    }
}

#[test]
fn every_call_and_edit_gets_the_verdict_of_brute_force() {
    let kinds = ["Call", "Fork", "Replace", "Live", "Select", "Join"];
    let mut expected: Vec<_> = kinds
        .iter()
        .flat_map(|kind| ["safe", "refused"].map(|it| format!("{kind} {it}")))
        .collect();
    expected.extend(["Call unsafe", "Fork unsafe", "Join unsafe"].map(String::from));
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    let script = vec((events(), any::<Index>()), 30);
    check(300, (sound_drafts(2, 2), listed(), script), &expected, |(draft, listed, script)| {
        let Ok(run) = Run::begin(draft.contract().unwrap(), listed.orders()) else { return vec![] };
        let results = draft.results(BranchId::FIRST);
        let checkpoints = vec![(run.checkpoint(BranchId::FIRST).unwrap(), results.clone())];
        let tree = Node::Branch(BranchId::FIRST, results);
        let (mut twins, mut met) = (Twins { run, tree, sent: vec![], checkpoints }, vec![]);
        for (event, at) in script {
            let mut paths = twins.tree.current();
            let first = at.index(paths.len());
            paths.rotate_left(first);
            let tried = paths.iter().find_map(|path| {
                let mut next = twins.clone();
                next.apply(path, &event).map(|outcome| (next, outcome))
            });
            let Some((next, (derived, said))) = tried else { continue };
            if next.tree.longest() > LONGEST || next.tree.widest() > WIDEST {
                continue;
            }
            let results = derived.then(|| next.tree.results()).flatten();
            let safe =
                results.map(|it| brute::safe_ways(&it, &next.sent, |sent| listed.allows(sent)));
            let safe = safe.unwrap_or_default();
            assert_eq!(said.is_ok(), !safe.is_empty(), "{event:?}: {said:?}");

            let kind = format!("{event:?}").split('(').next().unwrap().to_owned();
            if let Err(refusal) = said {
                assert_eq!(next.run.record, twins.run.record);
                met.extend(matches!(refusal, Refusal::Unsafe(_)).then(|| format!("{kind} unsafe")));
                met.push(format!("{kind} refused"));
                continue;
            }
            assert_eq!(ways_of(&next.run), safe);
            if let Event::Call(name) = event {
                assert!(twins.run.ways().first_steps().any(|step| step.call == name));
            }
            for step in next.run.ways().first_steps() {
                assert_eq!(next.run.clone().call(step.branch, step.call), Ok(step.answer));
            }
            met.push(format!("{kind} safe"));
            twins = next;
        }
        met
    });
}
