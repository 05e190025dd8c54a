"""A sandbox makes the tars that are downloaded, so they may be anything."""

import io
import os
import tarfile

import pytest

from berth import _tar, errors

FILE, DIRECTORY, LINK, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def archive(*entries):
    made = io.BytesIO()
    with tarfile.open(fileobj=made, mode="w") as tar:
        for name, kind, link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, link, 0o6755
            tar.addfile(entry)
    return made


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir(mode=0o700)
    (tmp_path / "outside/secret").write_text("kept")
    yield tmp_path / "outside"
    assert [(it.name, it.read_text()) for it in (tmp_path / "outside").iterdir()] == [
        ("secret", "kept")
    ]
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside/new", FILE, "")],
        [("{}/new", FILE, "")],
        [("a", LINK, "{}"), ("a/new", FILE, "")],
        [("a", LINK, "{}"), ("a", DIRECTORY, "")],
        [("a", LINK, "{}/secret"), ("a", FILE, "")],
        [("a", HARD, "{}/secret")],
        [("a", LINK, "{}"), ("b", HARD, "a/secret")],
    ],
)
def test_an_entry_that_leads_outside_is_refused(entries, outside, tmp_path):
    entries = [(name.format(outside), kind, link.format(outside)) for name, kind, link in entries]
    with pytest.raises(errors.UnsafeArchive):
        _tar.unpack(archive(("fine", FILE, ""), *entries), tmp_path / "target")
    assert os.listdir(tmp_path) == ["outside"]


def test_a_link_from_an_earlier_download_is_not_followed(outside, tmp_path):
    target = tmp_path / "target"
    _tar.unpack(archive(("a", LINK, str(outside)), ("b", LINK, f"{outside}/secret")), target)
    with pytest.raises(NotADirectoryError):
        _tar.unpack(archive(("fine", FILE, ""), ("a/new", FILE, "")), target)
    assert sorted(os.listdir(target)) == ["a", "b"]
    _tar.unpack(archive(("b", FILE, "")), target)
    assert (target / "b").lstat().st_mode & 0o7777 == 0o755
