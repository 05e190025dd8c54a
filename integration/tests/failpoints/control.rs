//! The directory through which a mesh's failpoints are seen and set.

use std::{collections::BTreeSet, fs, path::Path};

use tempfile::TempDir;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Fail,
    Kill,
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub step: String,
    pub order: Order,
}

/// What happened while a piece of work ran.
pub struct Passage {
    pub steps: BTreeSet<String>,
    /// The trial's step was reached.
    pub obeyed: bool,
}

pub struct Control(TempDir);

impl Control {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    /// Runs `work` with the trial's failpoint set, and clears it afterwards.
    pub async fn during(&self, trial: Option<&Trial>, work: impl Future<Output = ()>) -> Passage {
        let seen = || fs::read_to_string(self.directory().join("seen")).unwrap_or_default();
        let earlier = seen().lines().count();
        if let Some(Trial { step, order }) = trial {
            // Renamed into place, since a file that is still empty would be taken for `fail`.
            let draft = self.directory().join("draft");
            fs::write(&draft, format!("{order:?}").to_lowercase()).unwrap();
            fs::rename(draft, self.directory().join(step)).unwrap();
        }
        work.await;
        let obeyed =
            trial.is_some_and(|trial| fs::remove_file(self.directory().join(&trial.step)).is_err());
        Passage { steps: seen().lines().skip(earlier).map(Into::into).collect(), obeyed }
    }
}
