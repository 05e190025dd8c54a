//! Users and groups as Docker finds them: in the sandbox's own files, at the time of the call.

use std::{io::Read, path::Path};

use berth_api::{Fault, Reason, limits::quote};

use crate::files;

/// How much of `/etc/passwd` and of `/etc/group` is read.
const DATABASE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// Its primary group first.
    pub groups: Vec<u32>,
    pub home: String,
}

impl User {
    /// Finds `user`, `uid`, `user:group` or `uid:gid`. Empty means root. Blocks.
    pub fn find(spec: &str) -> Result<Self, Fault> {
        Self::resolve(spec, &database("/etc/passwd"), &database("/etc/group"))
    }

    fn resolve(spec: &str, passwd: &str, groups: &str) -> Result<Self, Fault> {
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        let user = if user.is_empty() { "0" } else { user };
        let unknown = |kind: &str, name: &str, file: &str| {
            Reason::UnknownUser.because(format!("there is no {kind} {} in {file}", quote(name)))
        };

        let account = entries(passwd).find(|entry| entry.is(user));
        let uid = account.as_ref().map(|account| account.id).or_else(|| id(user));
        let uid = uid.ok_or_else(|| unknown("user", user, "/etc/passwd"))?;
        let field = |index| account.as_ref().and_then(|account| account.field(index));
        let gid = match group {
            "" => field(0).and_then(id).unwrap_or(0),
            _ => id(group)
                .or_else(|| entries(groups).find(|entry| entry.is(group)).map(|entry| entry.id))
                .ok_or_else(|| unknown("group", group, "/etc/group"))?,
        };

        let mut all = vec![gid];
        // Naming a group gives that group alone.
        if let (Some(account), "") = (&account, group) {
            let lists = |members: &str| members.split(',').any(|member| member == account.name);
            let joined = entries(groups).filter(|entry| entry.field(0).is_some_and(lists));
            all.extend(joined.map(|entry| entry.id).filter(|&id| id != gid));
        }
        Ok(Self { uid, gid, groups: all, home: field(2).unwrap_or("/").to_owned() })
    }
}

/// A line of either file: `name:password:id:rest`.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    rest: &'a str,
}

impl<'a> Entry<'a> {
    fn is(&self, wanted: &str) -> bool {
        id(wanted).map_or(self.name == wanted, |id| self.id == id)
    }

    fn field(&self, index: usize) -> Option<&'a str> {
        self.rest.split(':').nth(index).filter(|field| !field.is_empty() && !field.contains('\0'))
    }
}

fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut fields = line.splitn(4, ':');
        let (name, id) = (fields.next()?, id(fields.nth(1)?)?);
        Some(Entry { name, id, rest: fields.next().unwrap_or_default() })
    })
}

/// The kernel reads the largest id as "leave it as it is", which would mean root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// A file that is missing or unreadable has no entries.
fn database(path: &str) -> String {
    // Every command reads both, and an empty buffer would take one call for each doubling.
    let mut text = Vec::with_capacity(8 << 10);
    if let Ok(file) = files::open_regular(Path::new(path)) {
        let _ = file.take(DATABASE_BYTES).read_to_end(&mut text);
    }
    String::from_utf8_lossy(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0:root:/root:/bin/sh\n\nbroken\n#old:x:7:7::/old:\n\
                          app:x:1000:100:An App:/home/app:/bin/sh\nbare:x:5:5";
    const GROUPS: &str = "root:x:0:\nusers:x:100:app\nwheel:x:10:root,app\napple:x:11:apple";

    #[test]
    fn each_form_means_what_it_does_to_docker() {
        for (spec, uid, groups, home) in [
            ("", 0, &[0, 10][..], "/root"),
            ("app", 1000, &[100, 10], "/home/app"),
            ("1000", 1000, &[100, 10], "/home/app"),
            ("app:apple", 1000, &[11], "/home/app"),
            ("app:77", 1000, &[77], "/home/app"),
            (":users", 0, &[100], "/root"),
            ("bare", 5, &[5], "/"),
            ("7", 7, &[0], "/"),
            ("7:8", 7, &[8], "/"),
        ] {
            let expected = User { uid, gid: groups[0], groups: groups.into(), home: home.into() };
            assert_eq!(User::resolve(spec, PASSWD, GROUPS), Ok(expected), "{spec}");
        }
    }

    #[test]
    fn root_needs_no_files() {
        assert_eq!(User::resolve("", "", "").unwrap().uid, 0);
    }

    #[test]
    fn what_is_neither_listed_nor_an_id_is_unknown() {
        for spec in ["nobody", "app:nogroup", "broken", "#old", "-1", "4294967295", "0:4294967295"]
        {
            let fault = User::resolve(spec, PASSWD, GROUPS).unwrap_err();
            assert_eq!(fault.reason, Reason::UnknownUser, "{spec}");
        }
    }
}
