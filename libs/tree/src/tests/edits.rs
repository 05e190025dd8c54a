//! Random edits, reported as btrfs would: by inode, and by name in a directory.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::Permissions,
    os::unix::fs::{FileExt, PermissionsExt, lchown, symlink},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

struct Editor {
    random: StdRng,
    top: PathBuf,
    changed: HashSet<u64>,
    named: HashSet<(u64, OsString)>,
}

fn inode(path: &Path) -> u64 {
    fs::symlink_metadata(path).unwrap().ino()
}

fn name_of(path: &Path) -> (u64, OsString) {
    (inode(path.parent().unwrap()), path.file_name().unwrap().into())
}

impl Editor {
    /// Some path below the top. The few outside the large directory get half the turns.
    fn pick(&mut self, wanted: fn(&fs::Metadata) -> bool) -> Option<PathBuf> {
        let all = self.random.random_bool(0.5);
        let mut paths = paths(&self.top).split_off(1);
        paths.retain(|path| all || path.file_name().unwrap().len() < 100);
        paths.retain(|path| wanted(&fs::symlink_metadata(path).unwrap()));
        paths.choose(&mut self.random).cloned()
    }

    /// A name that is free, perhaps because what had it is now removed.
    fn vacancy(&mut self, spared: &Path) -> Option<PathBuf> {
        let parent = self.pick(fs::Metadata::is_dir).filter(|_| self.random.random_bool(0.7));
        let name = ["0", "a", "b", "c", "z"].choose(&mut self.random).unwrap();
        let path = parent.unwrap_or(self.top.clone()).join(name);
        if spared.starts_with(&path) || path.starts_with(spared) {
            return None;
        }
        if path.symlink_metadata().is_ok() {
            self.remove(&path);
        }
        self.changed.insert(inode(path.parent().unwrap()));
        self.named.insert(name_of(&path));
        Some(path)
    }

    fn remove(&mut self, path: &Path) {
        self.changed.extend(paths(path).iter().map(|path| inode(path)));
        self.changed.insert(inode(path.parent().unwrap()));
        fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).unwrap();
    }

    fn edit(&mut self) -> Option<()> {
        let (seed, nowhere) = (self.random.random(), Path::new("/nowhere"));
        let size = *[0, 10, 5000, 70_000, 400_000].choose(&mut self.random).unwrap();
        let made = |path: PathBuf, make: &dyn Fn(&Path) -> std::io::Result<()>| {
            make(&path).unwrap();
            path
        };
        let path = match self.random.random_range(0..13) {
            0 | 1 => made(self.vacancy(nowhere)?, &|to| fs::write(to, noise(seed % 3, size))),
            2 | 3 => made(self.vacancy(nowhere)?, &|to| fs::create_dir(to)),
            4 => made(self.vacancy(nowhere)?, &|to| symlink("../a", to)),
            5 | 6 => {
                let from = self.pick(|it| !it.is_dir())?;
                made(self.vacancy(&from)?, &|to| fs::hard_link(&from, to))
            }
            kind @ (7 | 8) => {
                let from = self.pick(if kind == 7 { fs::Metadata::is_dir } else { |_| true })?;
                self.changed.insert(inode(from.parent().unwrap()));
                made(self.vacancy(&from)?, &|to| fs::rename(&from, to))
            }
            9 => return self.pick(|it| !it.is_dir()).map(|path| self.remove(&path)),
            10 | 11 => made(self.pick(|it| it.is_file() && it.len() > 0)?, &|path| {
                let file = fs::File::options().write(true).open(path)?;
                match seed % 3 {
                    0 => file.set_len(seed % 900_000),
                    1 => file.write_all_at(&vec![0; size], seed % 500_000),
                    _ => file.write_all_at(&noise(seed, size), seed % 500_000),
                }
            }),
            _ => made(self.pick(|it| !it.is_symlink())?, &|path| {
                let name = if path.is_dir() { "default" } else { "access" };
                set_xattr(path, &format!("system.posix_acl_{name}"), &acl());
                set_xattr(path, &format!("user.{}", seed % 2), &seed.to_le_bytes());
                lchown(path, Some(seed as u32 % 3), Some(seed as u32 % 5))?;
                fs::set_permissions(path, Permissions::from_mode(seed as u32 & 0o7777))
            }),
        };
        self.changed.insert(inode(&path));
        Some(())
    }

    fn changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        for path in paths(&self.top) {
            let relative = path.strip_prefix(&self.top).unwrap().as_os_str().as_bytes();
            if self.changed.contains(&inode(&path)) {
                changes.touch(relative);
            }
            if self.named.contains(&name_of(&path)) {
                changes.renew(relative);
            }
        }
        (self.changed, self.named) = Default::default();
        changes
    }
}

#[test]
fn working_from_a_base_gives_what_working_from_nothing_does() {
    for seed in 0..4 {
        let world = World::new();
        let top = world.tree(&[("a/a", &noise(1, 400_000)), ("b/c/z", b"small")]);
        // Over 64 KiB of names, so that they are in pages.
        (0..300).for_each(|n| write(&top, &format!("c/{n:b<240}"), b""));
        let random = StdRng::seed_from_u64(seed);
        let mut editor = Editor { random, top, changed: HashSet::new(), named: HashSet::new() };
        let index = Index::default();
        let mut roots = vec![world.upload(&editor.top)];
        let mut mirror = world.restore(&roots[0]);
        for round in 0..20 {
            println!("seed {seed}, round {round}");
            (0..editor.random.random_range(1..8)).for_each(|_| _ = editor.edit());
            let (base, changes) = (&roots[round], editor.changes());
            let index = Some(&index).filter(|_| seed % 2 == 0);
            let root = world.try_upload(&editor.top, Some((base, &changes)), index).unwrap();
            // By way of some earlier tree, which is no child of the one that is there.
            let earlier = roots.choose(&mut editor.random).unwrap();
            let detour = if round % 3 == 0 { earlier } else { base };
            world.try_restore(detour, &mirror, Some(base)).unwrap();
            world.try_restore(&root, &mirror, Some(detour)).unwrap();
            assert_same(&mirror, &editor.top);
            if round % 5 == 4 {
                assert_same(&world.restore(&root), &editor.top);
                // The next edits are made on another host.
                std::mem::swap(&mut mirror, &mut editor.top);
            }
            roots.push(root);
        }
        let last = &roots[roots.len() - 1..];
        let packs = world.run(world.archive().packs()).unwrap();
        world.run(world.archive().collect(packs, last, false, || true)).unwrap();
        assert_same(&world.restore(&last[0]), &editor.top);
    }
}
