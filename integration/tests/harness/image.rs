use std::{fs, process::Command, sync::LazyLock};

use bytes::Bytes;
use tar::{Builder, EntryType, Header};

const BUSYBOX: &str = "/bin/busybox";

/// A root tarball with Debian's static busybox, and the users `root` and `agent` (1000).
pub fn busybox() -> Bytes {
    static TAR: LazyLock<Bytes> = LazyLock::new(|| {
        let mut tar = Builder::new(Vec::new());
        let header = |kind, mode, size: usize| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(size as u64);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header
        };
        let program = fs::read(BUSYBOX).expect("busybox-static is installed");
        let files: [(_, _, &[u8]); 3] = [
            ("bin/busybox", 0o755, &program),
            (
                "etc/passwd",
                0o644,
                b"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n",
            ),
            ("etc/group", 0o644, b"root:x:0:\nagent:x:1000:\n"),
        ];
        for (path, mode, data) in files {
            tar.append_data(&mut header(EntryType::Regular, mode, data.len()), path, data).unwrap();
        }
        let applets = Command::new(BUSYBOX).arg("--list").output().unwrap().stdout;
        for applet in String::from_utf8(applets).unwrap().lines().filter(|name| *name != "busybox")
        {
            let mut link = header(EntryType::Symlink, 0o777, 0);
            tar.append_link(&mut link, format!("bin/{applet}"), "busybox").unwrap();
        }
        tar.into_inner().unwrap().into()
    });
    TAR.clone()
}
