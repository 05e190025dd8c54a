//! The images and snapshots that the pool could do without, and whether it needs their room.

use std::{
    collections::{HashMap, HashSet},
    io,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use uuid::Uuid;

use crate::{Area, Pool, tree::NOBODY};

/// The pool, or a share of it, is short when less than one part in this many is free.
const SHORT: u64 = 10;

/// An image or snapshot whose every tree has been uploaded or fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cached {
    pub tenant: Uuid,
    pub uid: Uuid,
    /// About what it alone holds.
    pub bytes: u64,
    pub stored: SystemTime,
    /// A volume or root was made from it, and would keep its bytes.
    pub in_use: bool,
    /// It is the latest snapshot of a volume that is here, and so holds few bytes of its own.
    pub latest: bool,
}

impl Pool {
    /// How many more bytes the pool should have free.
    pub fn shortage(&self) -> io::Result<u64> {
        Ok((self.size / SHORT).saturating_sub(self.free_bytes()?))
    }

    /// The tenants that have nearly filled their share of the pool, and by how many bytes too many.
    pub fn crowded_tenants(&self) -> io::Result<HashMap<Uuid, u64>> {
        let most = self.share() - self.share() / SHORT;
        let over = |tenant| Some((tenant, self.stored_by(tenant).ok()?.checked_sub(most)?));
        Ok(self.tenants()?.into_iter().filter(|&it| it != NOBODY).filter_map(over).collect())
    }

    pub fn cached(&self) -> io::Result<Vec<Cached>> {
        let mut cached = Vec::new();
        for tenant in self.tenants()? {
            cached.extend(self.cached_of(tenant)?);
        }
        Ok(cached)
    }

    fn cached_of(&self, tenant: Uuid) -> io::Result<Vec<Cached>> {
        let look = |areas: &[Area]| {
            let mut found = Vec::new();
            for &area in areas {
                for tree in self.list_of(tenant, area)? {
                    // It may have been removed since.
                    let Ok(info) = self.info(tree) else { continue };
                    found.push((tree, info, self.descent(tenant, info)?));
                }
            }
            io::Result::Ok(found)
        };
        let (mut living, mut sources) = (HashSet::new(), HashSet::new());
        for (_, info, _) in look(&[Area::Volumes, Area::Roots])? {
            living.insert(info.uuid);
            sources.extend(info.parent);
        }

        // A root of disks is a copy of its image's disk, which has the image's uid.
        let disks = look(&[Area::Disks])?.into_iter();
        let converted: HashSet<_> =
            disks.filter(|(_, info, _)| sources.contains(&info.uuid)).map(|it| it.0.uid).collect();

        let saved = look(&[Area::Images, Area::SavedVolumes, Area::SavedRoots, Area::SavedMemory])?;
        let mut latest = HashMap::new();
        for (_, info, _) in &saved {
            if let Some(parent) = info.parent.filter(|parent| living.contains(parent)) {
                let created = latest.entry(parent).or_insert(0);
                *created = info.created.max(*created);
            }
        }
        let (mut cached, mut only_here) = (HashMap::new(), HashSet::new());
        for (tree, info, descent) in saved {
            let Some(stored) = descent.stored else {
                only_here.insert(tree.uid);
                continue;
            };
            let whole = cached.entry(tree.uid).or_insert(Cached {
                tenant,
                uid: tree.uid,
                bytes: 0,
                stored: UNIX_EPOCH + Duration::from_secs(stored.unix_seconds),
                in_use: false,
                latest: false,
            });
            whole.bytes += stored.bytes;
            whole.in_use |= sources.contains(&info.uuid) || converted.contains(&tree.uid);
            whole.latest |= info.parent.and_then(|it| latest.get(&it)) == Some(&info.created);
        }
        Ok(cached.into_values().filter(|it| !only_here.contains(&it.uid)).collect())
    }
}
