//! Small records about trees, kept beside them and charged to nobody.
//!
//! A page is `ledger/TENANT/UID.KIND.json`, where UID names a subvolume or a volume. A crash may
//! leave the pages of what is gone, and the next start removes those.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    Area, Pool,
    descent::Descent,
    room::{Loans, Room},
    tree::{ignore_missing, uids},
};

/// One kind of record. Fields are added, with defaults. Any other change takes a new `KIND`.
pub trait Page: Default + PartialEq + Clone + Serialize + DeserializeOwned {
    /// Its name and version.
    const KIND: &str;
    /// Whether it is on disk once it is written. Any other is a hint, which a power cut may lose.
    const VITAL: bool = false;
}

impl Pool {
    /// The default, if there is none.
    pub fn page<P: Page>(&self, tenant: Uuid, uid: Uuid) -> io::Result<P> {
        match fs::read(self.page_path::<P>(tenant, uid)) {
            Ok(text) if P::VITAL => Ok(serde_json::from_slice(&text)?),
            Ok(text) => Ok(serde_json::from_slice(&text).unwrap_or_default()),
            Err(error) => ignore_missing(Err(error)),
        }
    }

    /// Changes a page, and writes it if that made a difference.
    pub fn amend<P: Page>(
        &self,
        tenant: Uuid,
        uid: Uuid,
        change: impl FnOnce(&mut P),
    ) -> io::Result<()> {
        // Nobody is to wait for another's disk. A vital page's writers have a lock of their own.
        let _lock = (!P::VITAL).then(|| self.pages.lock());
        let old = self.page::<P>(tenant, uid)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(());
        }
        let (path, text) = (self.page_path::<P>(tenant, uid), serde_json::to_vec(&new)?);
        match replace(&path, &text, P::VITAL) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.has_tenant(tenant)? => {
                fs::create_dir_all(self.ledger_path(tenant))?;
                replace(&path, &text, P::VITAL)
            }
            written => written,
        }
    }

    pub fn drop_page<P: Page>(&self, tenant: Uuid, uid: Uuid) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.page_path::<P>(tenant, uid)))
    }

    /// For a subvolume that has been destroyed.
    pub(crate) fn drop_pages(&self, tenant: Uuid, identity: Uuid) -> io::Result<()> {
        let _lock = self.pages.lock();
        self.drop_page::<Descent>(tenant, identity)?;
        self.drop_page::<Loans>(tenant, identity)?;
        self.drop_page::<Room>(tenant, identity)
    }

    /// Nothing else may use the pool meanwhile.
    pub(crate) fn sweep_ledger(&self) -> io::Result<()> {
        for tenant in ignore_missing(uids(self.root.join("ledger")))? {
            if !self.has_tenant(tenant)? {
                fs::remove_dir_all(self.ledger_path(tenant))?;
                continue;
            }
            let mut living = HashSet::new();
            for area in Area::ALL {
                for tree in self.list_of(tenant, area)? {
                    living.extend([tree.uid, self.identity(tree)?]);
                }
            }
            for entry in fs::read_dir(self.ledger_path(tenant))? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let uid = name.strip_suffix(".json").and_then(|it| it.split('.').next());
                if !uid.and_then(|uid| uid.parse().ok()).is_some_and(|uid| living.contains(&uid)) {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn ledger_path(&self, tenant: Uuid) -> PathBuf {
        self.root.join("ledger").join(tenant.to_string())
    }

    fn page_path<P: Page>(&self, tenant: Uuid, uid: Uuid) -> PathBuf {
        self.ledger_path(tenant).join(format!("{uid}.{}.json", P::KIND))
    }
}

/// Readers find the old content or the new. If it is `vital`, so does whoever follows a power cut.
pub(crate) fn replace(path: &Path, content: &[u8], vital: bool) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(content)?;
    if vital {
        file.sync_all()?;
    }
    fs::rename(partial, path)?;
    // On btrfs this puts its new name on disk too.
    if vital { file.sync_all() } else { Ok(()) }
}
