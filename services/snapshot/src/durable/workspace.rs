//! Small questions about one durable workspace. A guest wrote all that is read here.

use berth_api::Fault;
use berth_merge::git::{self, Target};
use berth_tree::{Archive, Entry, Kind, Root};

use super::{fault, survey::read_whole};

const REF_BYTES: u64 = 4096;
const PACKED_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Workspace {
    pub archive: Archive,
    pub root: Root,
}

/// Either may be empty.
#[derive(Default)]
pub struct Head {
    pub commit: String,
    pub branch: String,
}

impl Workspace {
    pub async fn entry(&self, path: &[u8]) -> Result<Option<Entry>, Fault> {
        self.archive.find(&self.root, path).await.map_err(fault)
    }

    /// The content of a regular file that has at most `most` bytes.
    pub async fn small_file(&self, path: &[u8], most: u64) -> Result<Option<Vec<u8>>, Fault> {
        match self.entry(path).await? {
            Some(file) if file.kind == Kind::File && file.size <= most => {
                read_whole(&self.archive, &file).await.map(Some).map_err(fault)
            }
            _ => Ok(None),
        }
    }

    /// What HEAD names in a `.git` directory.
    pub async fn head(&self, repository: &[u8]) -> Result<Head, Fault> {
        let read = |name: &str, most| {
            let path = [repository, b"/", name.as_bytes()].concat();
            async move { self.small_file(&path, most).await.map(Option::unwrap_or_default) }
        };
        let head = read("HEAD", REF_BYTES).await?;
        let name = match git::parse_ref(&head) {
            Some(Target::Ref(name)) => name,
            Some(Target::Commit(commit)) => {
                return Ok(Head { commit: commit.into(), ..Head::default() });
            }
            None => return Ok(Head::default()),
        };
        let commit = match git::parse_ref(&read(name, REF_BYTES).await?) {
            Some(Target::Commit(commit)) => commit.into(),
            _ => git::find_packed(&read("packed-refs", PACKED_BYTES).await?, name)
                .unwrap_or_default()
                .into(),
        };
        Ok(Head { commit, branch: name.trim_start_matches("refs/heads/").into() })
    }
}
