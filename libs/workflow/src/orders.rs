//! The orders in which actions may be sent: the paper's policy, as an automaton over their labels.
//! Every state accepts, so each beginning of an allowed order is allowed.

use std::collections::BTreeMap;

use crate::{Malformed, TRANSITIONS, TooLarge, register::check_name};

/// A state of the automaton. The first is 0.
pub(crate) type Place = usize;

#[derive(Clone, Debug)]
pub struct Orders {
    /// `None` allows anything.
    transitions: Option<BTreeMap<Place, BTreeMap<String, Place>>>,
    labels: BTreeMap<String, String>,
}

impl Orders {
    pub fn any() -> Self {
        Self { transitions: None, labels: BTreeMap::new() }
    }

    /// Only these sequences of labels.
    pub fn listed<'a>(
        orders: impl IntoIterator<Item = impl IntoIterator<Item = &'a str>>,
    ) -> Result<Self, Malformed> {
        let mut trie = BTreeMap::new();
        for order in orders {
            let mut place = 0;
            for label in order {
                let fresh = trie.len() + 1;
                place = *trie.entry((place, label)).or_insert(fresh);
                TooLarge::check(trie.len(), TRANSITIONS, "transitions")?;
            }
        }
        Self::automaton(trie.into_iter().map(|((from, label), to)| (from, label, to)))
    }

    /// Only the sequences that follow these transitions from state 0.
    pub fn automaton<'a>(
        transitions: impl IntoIterator<Item = (usize, &'a str, usize)>,
    ) -> Result<Self, Malformed> {
        let mut table = BTreeMap::<Place, BTreeMap<String, Place>>::new();
        for (earlier, (state, label, to)) in transitions.into_iter().enumerate() {
            TooLarge::check(earlier + 1, TRANSITIONS, "transitions")?;
            check_name("label", label)?;
            if *table.entry(state).or_default().entry(label.into()).or_insert(to) != to {
                return Err(Malformed::Nondeterministic { state, label: label.into() });
            }
        }
        Ok(Self { transitions: Some(table), labels: BTreeMap::new() })
    }

    /// Lets several actions count as one kind, such as payments of which one is allowed. Any other
    /// action is its own label.
    pub fn with_label(mut self, action: &str, label: &str) -> Result<Self, Malformed> {
        check_name("action", action)?;
        check_name("label", label)?;
        if self.labels.insert(action.into(), label.into()).is_some() {
            return Err(Malformed::Twice("action", action.into()));
        }
        TooLarge::check(self.labels.len(), TRANSITIONS, "labelled actions")?;
        Ok(self)
    }

    /// Where sending `action` leads, if it may be sent.
    pub(crate) fn after(&self, place: Place, action: &str) -> Option<Place> {
        let Some(transitions) = &self.transitions else { return Some(place) };
        let label = self.labels.get(action).map_or(action, String::as_str);
        transitions.get(&place)?.get(label).copied()
    }
}
