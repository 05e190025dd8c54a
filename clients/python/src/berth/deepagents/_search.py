"""Finding files and text with the image's `find` and `grep`, GNU's or BusyBox's. No shell is used.

Patterns are matched here, by Deep Agents' own matcher. A search that missed anything says so.
"""

import posixpath
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Literal, TypeVar

from deepagents.backends.protocol import FileInfo, GlobResult, GrepMatch, GrepResult
from deepagents.backends.utils import compile_grep_include_glob

from berth import Path, Sandbox
from berth.deepagents._refusal import Refusal

T = TypeVar("T")

MATCHES = 10_000
SECONDS = 8
"""The tools give up on a search after ten."""

_RECORD_BYTES = 8 << 10
_BATCH_BYTES = 64 << 10
_ENDLESS = (b"./proc", b"./sys", b"./dev")


def glob(sandbox: Sandbox, root: Path, pattern: str, *, legacy: bool) -> GlobResult:
    search, wanted = _Search(sandbox, root), _matcher(pattern)

    def matches() -> Generator[FileInfo]:
        for kind in "fd" if legacy else "f":
            with closing(search.find(kind, wanted)) as names:
                for name in names:
                    path = _relative(name) if legacy else search.absolute(name)
                    yield FileInfo(path=path, is_dir=kind == "d")

    found = sorted(search.take(matches(), MATCHES), key=lambda info: info["path"])
    return GlobResult(matches=found, truncated=bool(search.cut), truncation_reason=search.cut)


def grep(
    sandbox: Sandbox, root: Path, text: str, pattern: str | None, most: int | None
) -> GrepResult:
    whole = root.stat().kind == "directory"
    if "\n" in text:
        # grep would look for each of its lines alone.
        raise Refusal("A search is for text within one line")
    search = _Search(sandbox, root if whole else root.parent)
    wanted = _matcher(pattern) if pattern else lambda _: True

    def matches() -> Generator[GrepMatch]:
        if not whole:
            yield from search.grep(text, [b"./" + root.name.encode()])
            return
        with closing(search.find("f", wanted, skip=".git")) as names:
            for batch in _batches(names):
                yield from search.grep(text, batch)

    found = search.take(matches(), MATCHES if most is None else min(max(most, 0), MATCHES))
    return GrepResult(matches=found, truncated=bool(search.cut))


class _Search:
    """Names are bytes that begin with `./`, which keeps any from being taken for an option."""

    def __init__(self, sandbox: Sandbox, root: Path) -> None:
        self.cut: Literal["budget", "unreadable"] | None = None
        self._sandbox = sandbox
        self._root = str(root)
        self._deadline = time.monotonic() + SECONDS

    def absolute(self, name: bytes) -> str:
        return posixpath.join(self._root, _relative(name))

    def take(self, found: Generator[T], most: int) -> list[T]:
        with closing(found):
            taken = list(islice(found, most + 1))
        if len(taken) > most:
            self.cut = "budget"
        return taken[:most]

    def find(self, kind: str, wanted: Callable[[str], bool], *, skip: str = "") -> Generator[bytes]:
        argv: list[str | bytes] = ["find", ".", "-mindepth", "1"]
        for endless in _ENDLESS if self._root == "/" else ():
            argv += ["-path", endless, "-prune", "-o"]
        if skip:
            argv += ["-name", skip, "-prune", "-o"]
        with closing(self._run([*argv, "-type", kind, "-print0"], b"\0", good={0})) as names:
            yield from (name for name in names if wanted(_relative(name)))

    def grep(self, text: str, names: Sequence[bytes]) -> Generator[GrepMatch]:
        alone = len(names) == 1
        argv: list[str | bytes] = ["grep", "-hnFI" if alone else "-HnFI", "-e", text, *names]
        with closing(self._run(argv, b"\n", good={0, 1})) as records:
            for record in records:
                name, rest = (names[0], record) if alone else record.split(b":", 1)
                number, line = rest.split(b":", 1)
                shown = line.removesuffix(b"\r").decode(errors="replace")
                yield GrepMatch(path=self.absolute(name), line=int(number), text=shown)

    def _run(self, argv: Sequence[str | bytes], end: bytes, *, good: set[int]) -> Generator[bytes]:
        """Splits a program's output at each `end`. Closing this kills the program."""
        if (seconds := self._deadline - time.monotonic()) < 0.01:
            self.cut = "budget"
            return
        partial = b""
        with self._sandbox.stream(argv, cwd=self._root, timeout=seconds) as execution:
            for output in execution:
                if output.stream == "stdout":
                    *records, partial = (partial + output.data).split(end)
                    partial = partial[:_RECORD_BYTES]
                    yield from (record[:_RECORD_BYTES] for record in records)
            ending = execution.wait()
        if ending.exit_code not in good:
            self.cut = "unreadable" if ending.cause == "exited" else "budget"


def _batches(names: Iterable[bytes]) -> Iterator[list[bytes]]:
    """As many as fit on a command line. One that would garble grep's output goes alone."""
    batch: list[bytes] = []
    size = 0
    for name in names:
        if b":" in name or b"\n" in name:
            yield [name]
            continue
        batch.append(name)
        if (size := size + len(name)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _matcher(pattern: str) -> Callable[[str], bool]:
    try:
        return compile_grep_include_glob(pattern)
    except ValueError as error:
        raise Refusal(error) from None


def _relative(name: bytes) -> str:
    return name.removeprefix(b"./").decode(errors="replace")
