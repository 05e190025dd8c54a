"""What the tests share: a mesh, tenants, a small image, a relay that fails, and waiting."""

from harness.image import IMAGE, busybox
from harness.mesh import Mesh, Tenant, programs
from harness.relay import Relay
from harness.waiting import async_eventually, eventually

__all__ = [
    "IMAGE",
    "Mesh",
    "Relay",
    "Tenant",
    "async_eventually",
    "busybox",
    "eventually",
    "programs",
]
