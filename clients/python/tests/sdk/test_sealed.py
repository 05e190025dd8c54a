import os
import subprocess
import sys
from pathlib import Path

import pytest

# The namespaces are new, and nothing mounted or unmounted in them reaches any other.
FURNISH = """
    set -e
    # Copies of other meshes' mounts would keep their pools busy.
    findmnt --list --noheadings --output TARGET | grep ^/var/tmp/berth- | sort --reverse |
        xargs --no-run-if-empty umount --lazy || true
    ip link set lo up
    ip address add 192.0.2.10/32 dev lo
    printf '127.0.0.1 localhost\\n192.0.2.10 api.test\\n' >hosts
    printf 'passwd: files\\ngroup: files\\nhosts: files\\n' >nsswitch.conf
    echo 'nameserver 127.0.0.1' >resolv.conf
    for file in hosts nsswitch.conf resolv.conf; do mount --bind $file /etc/$file; done
    exec "$@"
"""


@pytest.mark.slow
def test_what_needs_a_world_outside(tmp_path):
    private = {
        "BERTH_EGRESS_ALLOW_PRIVATE": "192.0.2.0/24",
        "BERTH_REGISTRY_ALLOW_PRIVATE": "192.0.2.0/24",
    }
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("sealed.py"),
    ]
    command = [
        "unshare",
        "--net",
        "--mount",
        "--propagation=private",
        "sh",
        "-c",
        FURNISH,
        "sh",
        *tests,
    ]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | private)
