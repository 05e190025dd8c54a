import io
import subprocess
import tarfile
from functools import cache
from pathlib import Path

IMAGE = "busybox"

_PROGRAM = Path("/bin/busybox")


@cache
def busybox():
    """A root tarball with Debian's static busybox, and the users `root` and `agent` (1000)."""
    files = {
        "bin/busybox": _PROGRAM.read_bytes(),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n",
        "etc/group": b"root:x:0:\nagent:x:1000:\n",
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755 if name.startswith("bin/") else 0o644
            tar.addfile(entry, io.BytesIO(data))
        for applet in subprocess.check_output([_PROGRAM, "--list"], text=True).split():
            if applet != "busybox":
                entry = tarfile.TarInfo(f"bin/{applet}")
                entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(entry)
    return archive.getvalue()
