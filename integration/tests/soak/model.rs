//! What a workspace may hold, given all that its caller has been told.
//!
//! A call that succeeds has taken effect once, and one that fails may have. A write can be missing
//! only if the sandbox says that it went back to a durable point, and never if it was called durable.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use berth_client::Recovery;

/// How many lines each file has, by its path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content(pub BTreeMap<String, usize>);

pub type Contents = BTreeSet<Content>;

impl Content {
    pub fn appended(&self, path: &str) -> Self {
        self.with(path, self.0.get(path).map_or(1, |lines| lines + 1))
    }

    pub fn with(&self, path: &str, lines: usize) -> Self {
        let mut content = self.clone();
        content.0.insert(path.into(), lines);
        content
    }

    /// Scratch lives as long as the processes do, and so stands for them.
    pub fn without_processes(&self) -> Self {
        self.only(|path| !path.starts_with("/scratch/"))
    }

    pub fn volume(&self) -> Self {
        self.only(|path| path.starts_with("/workspace/"))
    }

    fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        Self(self.0.clone().into_iter().filter(|(path, _)| wanted(path)).collect())
    }
}

/// How a call ended.
pub struct Outcome {
    pub succeeded: bool,
    /// What the sandbox said afterwards.
    pub last_recovery: Option<Recovery>,
    pub last_crash: Option<SystemTime>,
}

#[derive(Debug, Default)]
pub struct Workspace {
    pub possible: Contents,
    /// All that it may have held since it was last called durable.
    fallbacks: Contents,
    /// Whether it has ever been.
    pub durable: bool,
    last_recovery: Option<Recovery>,
    last_crash: Option<SystemTime>,
    /// It went back or crashed during the last call, or on either side of it.
    disturbed: bool,
}

impl Workspace {
    pub fn holding(possible: Contents) -> Self {
        let mut workspace = Self { possible, ..Self::default() };
        workspace.remember();
        workspace
    }

    /// Takes note of a call, whose effect is any one of those that `change` gives.
    pub fn called<I>(&mut self, outcome: Outcome, change: impl Fn(&Content) -> I)
    where
        I: IntoIterator<Item = Content>,
    {
        let went_back = outcome.last_recovery != self.last_recovery;
        let crashed = outcome.last_crash > self.last_crash;
        self.disturbed = went_back || crashed;
        self.last_recovery = outcome.last_recovery;
        self.last_crash = self.last_crash.max(outcome.last_crash);
        if went_back {
            // A point may have the call's effect, and a retry may then add it again.
            for _ in 0..2 {
                self.possible.extend(self.fallbacks.clone());
                self.possible.extend(Vec::from_iter(self.possible.iter().flat_map(&change)));
                self.remember();
            }
            self.possible.clone_from(&self.fallbacks);
            return;
        }
        self.may_have_lost_processes(crashed);
        let changed = Contents::from_iter(self.possible.iter().flat_map(change));
        if outcome.succeeded {
            self.possible.clear();
        }
        self.possible.extend(changed);
        self.may_have_lost_processes(crashed);
        self.remember();
    }

    /// The last call said that it is durable.
    pub fn stored(&mut self) {
        self.durable = true;
        self.fallbacks.clear();
        self.remember();
    }

    /// The last call read it. Says whether that can be so.
    pub fn found(&mut self, content: &Content) -> bool {
        let is_possible = self.possible.contains(content);
        if is_possible && !self.disturbed {
            self.possible = [content.clone()].into();
        }
        is_possible
    }

    fn may_have_lost_processes(&mut self, crashed: bool) {
        if crashed {
            self.possible
                .extend(Vec::from_iter(self.possible.iter().map(Content::without_processes)));
        }
    }

    fn remember(&mut self) {
        let forms = self.possible.iter().flat_map(|it| [it.clone(), it.without_processes()]);
        self.fallbacks.extend(forms);
    }
}

#[test]
fn a_write_may_be_missing_only_after_a_recovery_and_never_once_it_is_durable() {
    let told = |succeeded, host: Option<&str>| Outcome {
        succeeded,
        last_crash: None,
        last_recovery: host.map(|host| Recovery { host: host.into(), ..Default::default() }),
    };
    let empty = Content::default();
    let (one, mut workspace) = (empty.appended("/a"), Workspace::holding([empty.clone()].into()));
    let two = one.appended("/b");

    workspace.called(told(true, None), |it| [it.appended("/a")]);
    assert!(!workspace.found(&empty) && !workspace.found(&one.appended("/a")));
    workspace.stored();
    workspace.called(told(false, None), |it| [it.appended("/b")]);
    assert_eq!(workspace.possible, [one.clone(), two.clone()].into());
    assert!(workspace.found(&two) && !workspace.found(&one));
    workspace.called(told(true, Some("host-1")), |it| [it.clone()]);
    assert!(workspace.found(&one) && !workspace.found(&empty));
}
