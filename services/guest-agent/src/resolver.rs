//! Points the C library, and all that imitates it, at the host's resolver.

use std::{fs, io, path::Path};

use crate::{hostname::cover, transport::HOST_DIRECTORY};

const FILE: &str = "/etc/resolv.conf";

/// Call it once the root has been entered.
pub fn establish() -> io::Result<()> {
    let settings = fs::read_to_string(Path::new(HOST_DIRECTORY).join("resolv.conf"))?;
    // An image that was made with systemd has a link to a file that only its daemon would make.
    if let Ok(target) = fs::read_link(FILE)
        && let Some(directory) = Path::new("/etc").join(target).parent()
    {
        fs::create_dir_all(directory)?;
    }
    cover(FILE, &settings).map(drop)
}
