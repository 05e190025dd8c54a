import errno
import io
import os
import tarfile
from itertools import repeat
from pathlib import PurePosixPath

import pytest

from berth import FileEvent, errors


def test_paths_are_joined_and_taken_apart(box):
    path = box.path("a", b"b\xff.tar.gz")
    assert (path.name, path.suffix, str(path.parent)) == ("b\udcff.tar.gz", ".gz", "/workspace/a")
    assert path == box.workspace / "a" / "b\udcff.tar.gz"
    assert path.with_suffix(".xz").relative_to(box.workspace) == PurePosixPath("a/b\udcff.tar.xz")
    assert str(box.path("/etc/passwd")) == "/etc/passwd"


def test_files_are_written_and_read(here):
    file = here / "new" / "file"
    assert file.write_text("héllo\r\n", mode=0o600).size == 8
    assert file.read_text() == "héllo\r\n"
    data = os.urandom(3 << 20 | 1)
    for content in data, bytearray(data), io.BytesIO(data), [data[:5], data[5:]]:
        assert file.write_bytes(content).mode == 0o600
        assert file.read_bytes() == data
    assert b"".join(file.iter_bytes(offset=7, limit=2 << 20)) == data[7 : 7 + (2 << 20)]
    assert here.total_size() == len(data)
    file.write_bytes(b"")
    assert file.read_bytes() == b""
    with pytest.raises(TypeError, match="not text"):
        file.write_bytes("text")


def test_any_name_comes_back_as_it_went(box, here):
    names = [b"\xff\xfe", b"new\nline", b"-rf", "é *".encode()]
    for name in names:
        (here / name).write_bytes(name)
    assert {os.fsencode(path.name): path.read_bytes() for path in here.iterdir()} == {
        name: name for name in names
    }
    assert box.exec(["cat", here / b"\xff\xfe"]).stdout == b"\xff\xfe"


def test_errors_are_those_of_pathlib(here):
    file = here / "file"
    file.write_text("kept")
    for error, call in [
        (FileNotFoundError, (here / "none").read_bytes),
        (FileNotFoundError, (here / "none").unlink),
        (FileNotFoundError, (here / "a/b").mkdir),
        (FileExistsError, here.mkdir),
        (IsADirectoryError, here.read_bytes),
        (IsADirectoryError, here.unlink),
        (NotADirectoryError, (file / "below").stat),
        (NotADirectoryError, file.rmdir),
    ]:
        with pytest.raises(error) as raised:
            call()
        assert isinstance(raised.value, errors.BerthError)
    with pytest.raises(OSError, match="not empty") as raised:
        here.rmdir()
    assert raised.value.errno == errno.ENOTEMPTY
    assert (file.is_file(), file.is_dir(), (file / "below").exists()) == (True, False, False)


def test_files_are_moved_and_removed(box, here):
    box.exec("echo a >a; echo b >b; ln -s none link; mkdir -p d/e", cwd=here, check=True)
    assert (here / "link").is_symlink() and not (here / "link").exists()
    assert (here / "link").stat(follow_symlinks=False).link_target == "none"
    with pytest.raises(FileExistsError):
        (here / "a").rename(here / "b")
    assert (here / "a").replace(here / "b").read_text() == "a\n"
    (here / "link").unlink()
    (here / "link").unlink(missing_ok=True)
    (here / "d").rmtree()
    assert [info.name for info in here.scandir()] == ["b"]


def test_a_glob_matches_at_any_depth_and_follows_no_link(box, here):
    box.exec(
        "mkdir -p a/b; touch x.py a/y.py a/b/z.py a/b/z.txt; ln -s . loop", cwd=here, check=True
    )
    for pattern, expected in {
        "*.py": ["x.py"],
        "*/*.py": ["a/y.py"],
        "**/**/*.py": ["a/b/z.py", "a/y.py", "x.py"],
        "a/**/z.*": ["a/b/z.py", "a/b/z.txt"],
        "*/": ["a"],
        "**/": ["a", "a/b"],
    }.items():
        assert [str(path.relative_to(here)) for path in here.glob(pattern)] == expected


def test_a_download_names_the_local_directory_that_is_missing(here, tmp_path):
    (here / "file").write_text("")
    for source in here, here / "file":
        with pytest.raises(FileNotFoundError) as missing:
            source.download(tmp_path / "none/copy")
        assert missing.value.filename == str(tmp_path / "none")


def test_a_listing_pages_by_itself(box, here):
    box.exec("seq -w 1100 | xargs touch", cwd=here, check=True)
    assert [info.name for info in here.scandir()] == [f"{n:04}" for n in range(1, 1101)]


def test_a_tree_goes_there_and_back(here, tmp_path):
    source, back = tmp_path / "source", tmp_path / "back"
    odd = os.fsdecode(b"\xff" + b"long" * 50)
    (source / "empty").mkdir(parents=True)
    (source / "locked").mkdir()
    (source / "locked" / odd).write_bytes(data := os.urandom(2 << 20))
    (source / "locked").chmod(0o555)
    (source / "run").write_text("#!/bin/sh")
    (source / "run").chmod(0o755)
    (source / "hard").hardlink_to(source / "run")
    (source / "link").symlink_to("/etc/passwd")
    os.mkfifo(source / "pipe")
    here.upload(source)

    back.mkdir()
    (back / "mine").write_text("kept")
    (back / "run").write_text("replaced")
    here.download(back)
    assert sorted(os.listdir(back)) == ["empty", "hard", "link", "locked", "mine", "run"]
    assert (back / "locked" / odd).read_bytes() == data
    assert [(back / it).stat().st_mode & 0o777 for it in ("run", "locked")] == [0o755, 0o555]
    assert (back / "run").read_text() == (back / "hard").read_text() == "#!/bin/sh"
    assert os.readlink(back / "link") == "/etc/passwd"

    tar = b"".join(here.read_tar())
    with tarfile.open(fileobj=io.BytesIO(tar)) as listed:
        assert (here / "again").write_tar(tar) == len(listed.getmembers())


def test_a_file_goes_there_and_back_with_its_mode(here, tmp_path):
    (tmp_path / "tool").write_bytes(data := os.urandom(1 << 20 | 1))
    (tmp_path / "tool").chmod(0o750)
    sent, received = [], []
    (here / "tool").upload(tmp_path / "tool", progress=sent.append)
    (here / "tool").download(tmp_path / "back", progress=received.append)
    assert (tmp_path / "back").read_bytes() == data
    assert (tmp_path / "back").stat().st_mode & 0o777 == 0o750
    assert sent[-1] == received[-1] == len(data)

    (tmp_path / "link").symlink_to("back")
    with pytest.raises(OSError, match="link"):
        (here / "tool").download(tmp_path / "link")


def test_an_upload_whose_source_fails_leaves_the_old_content(here):
    def source():
        yield bytes(2 << 20)
        raise ZeroDivisionError

    (here / "file").write_text("old")
    with pytest.raises(ZeroDivisionError):
        (here / "file").write_bytes(source())
    assert [(path.name, path.read_text()) for path in here.iterdir()] == [("file", "old")]


def test_a_refusal_in_the_middle_of_an_upload_keeps_its_reason(here):
    for _ in range(30):
        with pytest.raises(IsADirectoryError):
            here.write_bytes(repeat(bytes(1 << 20)))


def test_a_watch_sees_what_happens_after_it_returns(here):
    with here.watch() as events:
        (here / "new").mkdir()
        assert next(events) == FileEvent("created", str(here / "new"))
