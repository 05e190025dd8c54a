//! Saving an instance's memory to a directory, and loading it into a new instance.
//!
//! The image has the guest's kernel, its processes and its own filesystems. It has nothing of the
//! root and the volume, and loading it reopens their files by path with no check of their content.

use std::{fs, path::Path, sync::LazyLock};

use crate::{Error, Gvisor, Instance, runsc};

/// More than a write that failed for want of room can have left.
const PROBE_BYTES: usize = 4 << 20;

/// How the names of instruction sets begin. A CPU's other flags come and go with its microcode and
/// its kernel; should one of those matter, runsc refuses the image by itself.
#[rustfmt::skip]
const INSTRUCTIONS: [&str; 27] = [
    "abm", "adx", "aes", "amx", "asimd", "atomics", "avx", "bmi", "crc32", "cx16", "f16c", "fma",
    "fsgsbase", "gfni", "movbe", "pclmul", "pmull", "popcnt", "rdrand", "rdseed", "sha", "sse",
    "ssse", "sve", "vaes", "vpclmul", "xsave",
];

/// The instruction sets that programs on this machine may have found and come to rely on.
pub static CPU_FEATURES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let line = info.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    let flags = line.unwrap_or_default().split_whitespace();
    let instructions = flags.filter(|flag| INSTRUCTIONS.iter().any(|set| flag.starts_with(set)));
    instructions.map(String::from).collect()
});

impl Instance {
    /// Stops the guest and saves it in `image`, an empty directory. Whatever the result, it then
    /// writes nothing until [`Self::resume`].
    pub fn save(&self, gvisor: &Gvisor, image: &Path) -> Result<(), Error> {
        runsc::finish(self.runsc(gvisor).args(["pause", self.name()]))?;
        // Without `--leave-running`, a save that fails ends the sandbox too.
        let mut save = self.runsc(gvisor);
        save.args(["checkpoint", "--leave-running", "--compression=none", "--image-path"]);
        runsc::finish(save.arg(image).arg(self.name())).map_err(|error| explain(error, image))
    }

    /// Does nothing to a guest that is not stopped.
    pub fn resume(&self, gvisor: &Gvisor) -> Result<(), Error> {
        match runsc::finish(self.runsc(gvisor).args(["resume", self.name()])) {
            Err(Error::Refused(why)) if why.ends_with("in state running") => Ok(()),
            resumed => resumed,
        }
    }

    /// Runs the guest in `image`. The instance must be only created, with the shape that was saved
    /// and the files of the same instant.
    pub fn load(&self, gvisor: &Gvisor, image: &Path) -> Result<(), Error> {
        let mut load = self.runsc(gvisor);
        self.finish_in_network(
            load.args(["restore", "--detach", "--image-path"]).arg(image).arg(self.name()),
        )
    }
}

/// runsc has only words for why a save failed, and when it has no room they are those of a panic.
fn explain(error: Error, image: &Path) -> Error {
    if let Error::Refused(why) = &error
        && let Some(path) = deleted_file(why)
    {
        return Error::DeletedFile(path);
    }
    fs::write(image.join("probe"), vec![0; PROBE_BYTES]).map_or_else(Error::Io, |()| error)
}

fn deleted_file(why: &str) -> Option<String> {
    let quoted = why.split_once(").beforeSave: deleted")?.0.split_once("gofer.dentry(")?.1;
    // Go quotes as JSON does, except for bytes that are not text.
    let path = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.trim_matches('"').to_owned());
    // The path is in the skeleton, of which the guest's root is a directory.
    let path = path.trim_start_matches('/');
    Some(format!("/{}", path.strip_prefix("root/").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::deleted_file;

    #[test]
    fn a_deleted_file_is_named_as_the_guest_knows_it() {
        let named =
            |quoted| deleted_file(&format!("x: gofer.dentry({quoted}).beforeSave: deleted"));
        assert_eq!(named(r#""workspace/a\"b""#).unwrap(), "/workspace/a\"b");
        assert_eq!(named(r#""root/root/\xff""#).unwrap(), r"/root/\xff");
        assert_eq!(deleted_file("disk quota exceeded"), None);
    }
}
