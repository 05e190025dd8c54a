"""The SDK against the server's own tables."""

import inspect
import pickle
import re
import tomllib
from pathlib import Path

import pytest

import berth
from berth import errors
from berth._status import _BY_REASON
from berth._sync.stubs import Stubs
from harness.mesh import ROOT


def tenants_methods():
    table = (ROOT / "libs/service/src/access.rs").read_text()
    rows = re.findall(r'\("([\w.]+)",\s*[^,]+,\s*Access::Tenant\w*,\s*&\[(.*?)\]', table, re.S)
    return {f"/{service}/{name}" for service, names in rows for name in re.findall(r"\w+", names)}


class Paths:
    """A channel on which each of a stub's methods is its own path."""

    def __getattr__(self, _):
        return lambda path, **_: path


def test_the_sdk_calls_every_method_that_a_tenant_may_and_no_other():
    source = "".join(path.read_text() for path in Path(berth.__file__).parent.glob("_async/*.py"))
    stubs = Stubs(Paths())
    uses = re.findall(r"[._]rpc\.(\w+)\.([A-Z]\w+)", source)
    assert {getattr(getattr(stubs, stub), method) for stub, method in uses} == tenants_methods()


def test_every_reason_has_its_exception():
    reasons = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/errors.md").read_text(), re.M)
    named = {reason: getattr(errors, reason.title().replace("_", "")) for reason in reasons}
    assert named | {"COMMAND_FAILED": errors.CommandFailed} == _BY_REASON


@pytest.mark.parametrize("name", [name for name in berth.__all__ if name.startswith("Async")])
def test_the_two_forms_have_the_same_methods(name):
    def methods(kind):
        return {
            name.replace("aclose", "close"): list(inspect.signature(method).parameters)
            for name, method in inspect.getmembers(kind, inspect.isfunction)
            if not name.startswith("_")
        }

    assert methods(getattr(berth, name)) == methods(getattr(berth, name.removeprefix("Async")))


def test_an_error_keeps_its_details_from_process_to_process(shared):
    with pytest.raises(errors.NotFound) as missing:
        shared.berth.volumes.get("none")
    with pytest.raises(errors.FileNotFound) as no_file:
        shared.path("none").stat()
    first, second = pickle.loads(pickle.dumps([missing.value, no_file.value]))
    assert (first.reason, first.metadata) == ("NOT_FOUND", {"resource": "volumes/none"})
    assert (type(second), second.errno, str(second)) == (errors.FileNotFound, 2, str(no_file.value))


def test_the_lower_bounds_are_what_the_generated_code_demands():
    package = Path(berth.__file__).parent
    project = tomllib.loads((package.parents[1] / "pyproject.toml").read_text())["project"]
    code = "".join(path.read_text() for path in package.glob("proto/file/v1/*.py"))
    [grpcio] = re.findall(r"GRPC_GENERATED_VERSION = '(.+)'", code)
    [protobuf] = re.findall(r"# Protobuf Python Version: (.+)", code)
    assert {f"grpcio>={grpcio}", f"protobuf>={protobuf}"} <= set(project["dependencies"])
