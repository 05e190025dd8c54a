//! The host name, in the kernel and in the two files that show it. A fork changes it.
//!
//! The files are covers that the agent keeps open, so changing them follows no path and never
//! waits. A sandbox that lacks them is of more use than one that cannot start.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::FileExt,
    path::Path,
};

use rustix::mount::mount_bind;

use crate::root::doing;

const LOCALHOST: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
const OWN_ADDRESS: &str = "127.0.1.1";
/// A hosts file that has grown beyond this only gets a line added.
const HOSTS_BYTES: u64 = 1 << 20;

pub struct Hostname {
    name: String,
    hostname_file: Option<File>,
    hosts_file: Option<File>,
}

impl Hostname {
    /// Call it once the root has been entered.
    pub fn establish(name: &str) -> io::Result<Self> {
        set(name)?;
        Ok(Self {
            name: name.to_owned(),
            hosts_file: cover("/etc/hosts", &format!("{LOCALHOST}{OWN_ADDRESS}\t{name}\n")).ok(),
            hostname_file: cover("/etc/hostname", &format!("{name}\n")).ok(),
        })
    }

    pub fn get(&self) -> &str {
        &self.name
    }

    /// Touches nothing if the name is empty, or the same.
    pub fn change(&mut self, name: &str) -> io::Result<()> {
        if name.is_empty() || name == self.name {
            return Ok(());
        }
        set(name)?;
        if let Some(file) = &self.hostname_file {
            let _ = replace(file, format!("{name}\n").as_bytes());
        }
        if let Some(file) = &self.hosts_file {
            let _ = rename_in_hosts(file, &self.name, name);
        }
        name.clone_into(&mut self.name);
        Ok(())
    }
}

fn set(name: &str) -> io::Result<()> {
    rustix::system::sethostname(name.as_bytes()).map_err(doing("set", "the host name"))
}

/// Shows `content` at `path` and leaves the stored file as it is, so that no snapshot has it.
pub fn cover(path: &str, content: &str) -> io::Result<File> {
    if !Path::new(path).exists() {
        fs::create_dir_all("/etc")?;
        File::create(path)?;
    }
    // In memory. /tmp is on the host's pool, which may have no room just now.
    let source = "/dev/.berth-cover";
    let file = File::create_new(source)?;
    let covered =
        file.write_all_at(content.as_bytes(), 0).and_then(|()| Ok(mount_bind(source, path)?));
    fs::remove_file(source).and(covered).map(|()| file)
}

/// Writes before it truncates, so that nothing can take the file's room in between.
fn replace(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)
}

fn rename_in_hosts(mut file: &File, old: &str, new: &str) -> io::Result<()> {
    let size = file.metadata()?.len();
    if size > HOSTS_BYTES {
        return file.write_all_at(format!("\n{OWN_ADDRESS}\t{new}\n").as_bytes(), size);
    }
    let mut hosts = Vec::new();
    file.rewind()?;
    file.take(HOSTS_BYTES).read_to_end(&mut hosts)?;
    replace(file, &renamed(&hosts, old, new))
}

/// Changes the name on the sandbox's own line, or adds such a line. Every other byte stays.
fn renamed(hosts: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (mut result, mut found) = (Vec::new(), false);
    for line in hosts.split_inclusive(|&byte| byte == b'\n') {
        let words = || line.split_inclusive(u8::is_ascii_whitespace);
        let mut own = words().next().map(<[u8]>::trim_ascii) == Some(OWN_ADDRESS.as_bytes());
        for word in words() {
            own &= !word.starts_with(b"#");
            if own && word.trim_ascii() == old.as_bytes() {
                result.extend([new.as_bytes(), &word[old.len()..]].concat());
                found = true;
            } else {
                result.extend(word);
            }
        }
    }
    if !found {
        let gap = if result.is_empty() || result.ends_with(b"\n") { "" } else { "\n" };
        result.extend(format!("{gap}{OWN_ADDRESS}\t{new}\n").bytes());
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_keeps_what_the_user_added() {
        for (before, after) in [
            ("127.0.1.1\told\n10.0.0.1 old db\n", "127.0.1.1\tb\n10.0.0.1 old db\n"),
            ("127.0.1.1  older old # old", "127.0.1.1  older b # old"),
            ("10.0.0.1 db", "10.0.0.1 db\n127.0.1.1\tb\n"),
            ("", "127.0.1.1\tb\n"),
        ] {
            let file = tempfile::tempfile().unwrap();
            replace(&file, before.as_bytes()).unwrap();
            rename_in_hosts(&file, "old", "b").unwrap();
            (&file).rewind().unwrap();
            assert_eq!(io::read_to_string(file).unwrap(), after);
        }
    }
}
