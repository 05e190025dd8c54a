"""Tests that need a world outside. test_sealed.py runs them in a network with no way out."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from berth import errors
from berth.proto.mount.v1.mount_pb2 import Change
from berth.types import Effect
from harness import IMAGE, eventually

OUTSIDE = "192.0.2.10"


@pytest.fixture(scope="session", autouse=True)
def sealed():
    assert subprocess.check_output(["ip", "route", "show"]) == b"", "there is a way out"


@pytest.fixture
def charges():
    """The paths that api.test has been sent."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_response(201)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer((OUTSIDE, 80), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield paths
        server.shutdown()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The endpoint of a MinIO that has the bucket `data`."""
    home = tmp_path_factory.mktemp("minio")
    (home / "drive/data").mkdir(parents=True)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": home,
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": "test-password",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",
    }

    def ready():
        return (
            subprocess.run(
                ["curl", "-sf", "--noproxy", "*", f"{url}/minio/health/cluster"]
            ).returncode
            == 0
        )

    url = f"http://{OUTSIDE}:9000"
    command = ["minio", "server", "--quiet", "--address", f"{OUTSIDE}:9000", home / "drive"]
    with subprocess.Popen(command, env=environment) as minio:
        try:
            eventually("MinIO is ready", ready)
            yield url
        finally:
            minio.kill()


def test_an_effect_waits_for_approval_and_is_sent_once(berth, name, charges):
    berth.policies.apply(f"name: {name}\negress: [{{host: api.test, effect: {{approval: true}}}}]")
    with berth.sandboxes.create(image=IMAGE, policy=name) as sandbox:

        def pay(path):
            return sandbox.exec(["wget", "-O-", "--post-data", "a=1", f"http://api.test{path}"]).ok

        unpaid = sandbox.snapshot()
        assert not pay("/good") and not pay("/bad")
        good, bad = berth.effects.list(volume=sandbox.volume, state="pending")
        berth.effects.grant(good.name)
        assert berth.effects.deny(bad.name).state == Effect.STATE_DENIED
        assert pay("/good") and not pay("/bad")

        sandbox.restore(unpaid)
        assert [effect.name for effect in sandbox.review.crossed] == [good.name]
        assert pay("/good") and charges == ["/good"]
        assert berth.effects.get(good.name).status == 201
        assert berth.effects.settle(bad.name, done=False).state == Effect.STATE_NOT_DONE


def test_a_bucket_is_written_pinned_and_compared(berth, name, store):
    berth.secrets.set(name, "tester:test-password")
    bucket = {
        "address": f"s3://data/{name}",
        "endpoint": store,
        "region": "us-east-1",
        "secret": name,
    }
    live, pinned = f"{name}-live", f"{name}-pinned"

    def write(key):
        with berth.sandboxes.create(image=IMAGE, mounts={"/data": live}) as sandbox:
            sandbox.exec(f"echo {key} >/data/{key}", check=True)

    berth.mounts.create(live, **bucket, writable=True, driver="s3fs")
    write("first")
    pin = berth.mounts.create(pinned, **bucket, pin="copies").pin
    write("second")
    assert list(berth.mounts.diff(pinned)) == [Change(key="second", kind=Change.KIND_ADDED)]
    assert berth.mounts.repin(pinned).pin.objects == 2
    assert berth.mounts.pins(pinned)[1].digest == pin.digest
    assert berth.mounts.verify(pinned, pin=pin.digest).pin.objects == 1
    assert berth.mounts.probe(live, time=5).trials

    berth.mounts.update(live, labels={"test": name})
    assert [it.uid for it in berth.mounts.list(labels={"test": name})] == [
        berth.mounts.get(live).uid
    ]
    berth.mounts.delete(live)


def test_a_registry_that_does_not_answer_is_named(berth, name):
    with pytest.raises(errors.RegistryFailed, match=r"api\.test"):
        berth.images.pull(name, "api.test:5000/base:1")
