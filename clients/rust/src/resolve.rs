//! What a bare id means where it could be of several kinds.

use berth_api::name::{Kind, Name, check_id, id_of};

use crate::{Client, Fault, Reason, Result};

impl Client {
    /// Finds which of `kinds` (sandbox, volume or snapshot) has this name, and returns the name
    /// with its collection. A sandbox wins over its own volume; any other clash is an error. A name
    /// that has its collection already costs no call.
    pub async fn resolve(&self, name: &str, kinds: &[Kind]) -> Result<String> {
        if name.contains('/') {
            return Ok(Name::parse("name", name, kinds)?.to_string());
        }
        check_id("name", name)?;
        let may_be = |kind| kinds.contains(&kind);
        let living = async {
            let sandbox = find(may_be(Kind::Sandbox), self.get_sandbox(name)).await?;
            let owned = sandbox.as_ref().is_some_and(|sandbox| id_of(&sandbox.volume) == name);
            let volume = find(may_be(Kind::Volume) && !owned, self.get_volume(name)).await?;
            Ok((sandbox, volume))
        };
        let snapshot = find(may_be(Kind::Snapshot), self.get_snapshot(name));
        let ((sandbox, volume), snapshot) = tokio::try_join!(living, snapshot)?;

        let found = [
            sandbox.map(|_| Kind::Sandbox),
            volume.map(|_| Kind::Volume),
            snapshot.map(|_| Kind::Snapshot),
        ];
        let mut names: Vec<_> =
            found.iter().flatten().map(|kind| format!("{}/{name}", kind.collection())).collect();
        match names.len() {
            1 => Ok(names.remove(0)),
            0 => {
                let words: Vec<_> = kinds.iter().map(Kind::to_string).collect();
                let message = format!("{} \"{name}\" does not exist", words.join(" or "));
                Err(Reason::NotFound.because(message).with("resource", name))
            }
            _ => {
                let problem = format!("\"{name}\" is ambiguous: say {}", names.join(" or "));
                Err(Fault::invalid("name", problem))
            }
        }
    }
}

async fn find<T>(wanted: bool, get: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    if !wanted {
        return Ok(None);
    }
    match get.await {
        Err(fault) if fault.reason == Reason::NotFound => Ok(None),
        found => found.map(Some),
    }
}
