"""Writes the SDK's generated code, or with --check fails if it is stale.

`berth.proto` comes from the public packages in proto/. `berth._sync` comes from `berth._async`,
but for the modules that each form has of its own.
"""

import argparse
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import unasync

ROOT = Path(__file__).resolve().parents[2]
PROTOS = ROOT / "proto"
PACKAGE = ROOT / "clients/python/src/berth"
PRIVATE_PACKAGES = {"guest", "mesh"}
HAND_WRITTEN = {"runtime.py", "transport.py"}
HEADER = "# Generated from {} by `make generate`. Do not edit.\n"

Files = dict[Path, str]


def grpc_code(scratch: Path) -> Files:
    protos = sorted(PROTOS.glob("berth/*/v1/*.proto"))
    public = [proto for proto in protos if proto.parts[-3] not in PRIVATE_PACKAGES]
    services = [proto for proto in public if re.search("^service ", proto.read_text(), re.M)]
    tools = Path(sysconfig.get_path("scripts"))
    for inputs, code, types in [(public, "python", "mypy"), (services, "grpc_python", "mypy_grpc")]:
        run(
            "grpc_tools.protoc",
            f"--proto_path={PROTOS}",
            f"--plugin={tools / f'protoc-gen-{types}'}",
            f"--{code}_out={scratch}",
            f"--{types}_out=quiet:{scratch}",
            *inputs,
        )

    # protoc puts `berth.file.v1` at the top of the SDK. This moves the modules, but must leave the
    # same words alone where they name messages and services on the wire.
    module = re.compile(r"\bberth\.(?=\w+\.v1(?: import |\.\w+_pb2\b))")
    files = {}
    for made in (scratch / "berth").rglob("*.py*"):
        path = "proto" / made.relative_to(scratch / "berth")
        files[path] = module.sub("berth.proto.", made.read_text())
        for directory in path.parents[:-1]:
            files[directory / "__init__.py"] = HEADER.format("proto/")
    return files


def sync_form(scratch: Path) -> Files:
    sources = [path for path in PACKAGE.glob("_async/*.py") if path.name not in HAND_WRITTEN]
    classes = {
        name for path in sources for name in re.findall(r"\bAsync[A-Z]\w*", path.read_text())
    }
    names = {name: name.removeprefix("Async") for name in classes}
    names |= {"_async": "_sync", "aclose": "close", "aclosing": "closing", "anext": "next"}
    rule = unasync.Rule(f"{PACKAGE}/_async/", f"{scratch}/_sync/", names)
    unasync.unasync_files([str(path) for path in sources], [rule])

    options = ["--quiet", "--no-cache", f"--config={ROOT / 'ruff.toml'}", f"{scratch}/_sync"]
    run("ruff", "check", "--fix-only", "--unsafe-fixes", "--select=I,UP028", *options)
    run("ruff", "format", *options)
    return {
        path.relative_to(scratch): HEADER.format(f"_async/{path.name}") + path.read_text()
        for path in scratch.glob("_sync/*.py")
    }


def run(module: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", module, *arguments], check=True, cwd=ROOT)


def present() -> Files:
    paths = [*PACKAGE.glob("proto/**/*.py"), *PACKAGE.glob("proto/**/*.pyi")]
    paths += [path for path in PACKAGE.glob("_sync/*.py") if path.name not in HAND_WRITTEN]
    return {path.relative_to(PACKAGE): path.read_text() for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    check = parser.parse_args().check

    with tempfile.TemporaryDirectory() as scratch:
        wanted = grpc_code(Path(scratch)) | sync_form(Path(scratch))
    found = present()
    stale = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if check and stale:
        sys.exit("\n  ".join([f"Stale in {PACKAGE}. Run `make generate`.", *map(str, stale)]))
    for path in stale:
        if path in wanted:
            (PACKAGE / path).parent.mkdir(parents=True, exist_ok=True)
            (PACKAGE / path).write_text(wanted[path])
        else:
            (PACKAGE / path).unlink()


if __name__ == "__main__":
    main()
