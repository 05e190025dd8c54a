//! A command's variables: the defaults, then the image's, those of [`Trust`], the sandbox's and its own.

use std::collections::BTreeMap;

use crate::trust::Trust;

pub type Variables = BTreeMap<String, String>;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What all commands of a sandbox share.
pub struct Environment {
    image: Variables,
    trust: Trust,
    sandbox: Variables,
}

impl Environment {
    pub fn new(image: &[String], sandbox: Variables) -> Self {
        let trust = Trust::new(image);
        let image = image.iter().filter(|entry| !entry.contains('\0'));
        let image = [("PATH", PATH)]
            .into_iter()
            .chain(image.filter_map(|entry| entry.split_once('=')))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        Self { image, trust, sandbox }
    }

    /// Blocks.
    pub fn for_command(
        &self,
        own: &Variables,
        hostname: &str,
        home: &str,
        terminal: bool,
    ) -> Variables {
        let mut all = self.image.clone();
        all.extend(self.trust.variables());
        all.extend(self.sandbox.clone());
        all.extend(own.clone());
        all.entry("HOSTNAME".into()).or_insert_with(|| hostname.into());
        all.entry("HOME".into()).or_insert_with(|| home.into());
        if terminal {
            all.entry("TERM".into()).or_insert_with(|| "xterm".into());
        }
        all
    }
}

/// Where to look for `program`, in order. An empty part of `path` is the current directory.
pub fn candidates(program: &[u8], path: &str) -> Vec<Vec<u8>> {
    if program.contains(&b'/') {
        return vec![program.to_vec()];
    }
    let directories = path.split(':').map(|part| if part.is_empty() { "." } else { part });
    directories.map(|directory| [directory.as_bytes(), b"/", program].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
        pairs.map(|(name, value)| (name.into(), value.into())).into()
    }

    #[test]
    fn the_defaults_are_dockers() {
        let environment = Environment::new(&[], Variables::new());
        let mut expected = variables([("PATH", PATH), ("HOSTNAME", "box"), ("HOME", "/root")]);
        assert_eq!(environment.for_command(&Variables::new(), "box", "/root", false), expected);
        expected.insert("TERM".into(), "xterm".into());
        assert_eq!(environment.for_command(&Variables::new(), "box", "/root", true), expected);
    }

    #[test]
    fn each_layer_overrides_the_one_before() {
        let image = ["PATH=/opt", "HOME=/image", "A=a=1", "B=image", "C=image", "BARE", "N=\0"];
        let sandbox = variables([("B", "sandbox"), ("C", "sandbox")]);
        let own = variables([("C", ""), ("TERM", "dumb")]);
        assert_eq!(
            Environment::new(&image.map(String::from), sandbox).for_command(&own, "box", "/", true),
            variables([
                ("PATH", "/opt"),
                ("HOSTNAME", "box"),
                ("HOME", "/image"),
                ("TERM", "dumb"),
                ("A", "a=1"),
                ("B", "sandbox"),
                ("C", ""),
            ])
        );
    }

    #[test]
    fn a_host_name_that_the_image_set_outlasts_the_real_one() {
        let environment = Environment::new(&["HOSTNAME=set".into()], Variables::new());
        assert_eq!(
            environment.for_command(&Variables::new(), "box", "/", false)["HOSTNAME"],
            "set"
        );
    }

    #[test]
    fn only_a_bare_name_is_looked_up() {
        assert_eq!(candidates(b"ls", "/a::b"), [&b"/a/ls"[..], b"./ls", b"b/ls"]);
        assert_eq!(candidates(b"bin/ls", "/a"), [b"bin/ls"]);
    }
}
