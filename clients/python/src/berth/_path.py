"""What a path in a sandbox can do without a call."""

import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Self

from berth._wire import RemotePath, Word, decode, encode, id_of, invalid


class PurePath(RemotePath):
    def __init__(self, sandbox: str, path: PurePosixPath) -> None:
        self._sandbox = sandbox
        self._path = path

    def _at(self, path: PurePosixPath) -> Self:
        moved = copy.copy(self)
        moved._path = path
        return moved

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {id_of(self._sandbox)}:{str(self)!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PurePath):
            return NotImplemented
        return (self._sandbox, self._path) == (other._sandbox, other._path)

    def __lt__(self, other: Self) -> bool:
        return (self._sandbox, self._path) < (other._sandbox, other._path)

    def __hash__(self) -> int:
        return hash((self._sandbox, self._path))

    def __truediv__(self, part: Word) -> Self:
        return self.joinpath(part)

    def joinpath(self, *parts: Word) -> Self:
        return self._at(self._path.joinpath(*(decode(encode(part)) for part in parts)))

    @property
    def parent(self) -> Self:
        return self._at(self._path.parent)

    @property
    def parts(self) -> tuple[str, ...]:
        return self._path.parts

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    def with_name(self, name: str) -> Self:
        return self._at(self._path.with_name(name))

    def with_suffix(self, suffix: str) -> Self:
        return self._at(self._path.with_suffix(suffix))

    def relative_to(self, other: Word) -> PurePosixPath:
        return self._path.relative_to(decode(encode(other)))


@dataclass(frozen=True)
class Glob:
    """A pattern, partway down a tree. It follows every way to match at once, so no directory is
    listed twice, or at all if nothing in it can match."""

    parts: tuple[str, ...]
    places: frozenset[int]
    """The parts that the next name may match."""

    @classmethod
    def of(cls, pattern: str) -> Self:
        path = PurePosixPath(pattern)
        if not path.parts or path.is_absolute() or ".." in path.parts:
            raise invalid("pattern", f"{pattern!r} must lead below the directory")
        return cls._reaching(path.parts, {0})

    @classmethod
    def _reaching(cls, parts: tuple[str, ...], places: set[int]) -> Self:
        for at, part in enumerate(parts):
            if at in places and part == "**":
                places.add(at + 1)
        return cls(parts, frozenset(places))

    def after(self, name: str) -> Self:
        ahead = [(at, part) for at, part in enumerate(self.parts) if at in self.places]
        places = {at if part == "**" else at + 1 for at, part in ahead if fnmatchcase(name, part)}
        return self._reaching(self.parts, places)

    @property
    def matched(self) -> bool:
        return len(self.parts) in self.places

    @property
    def goes_deeper(self) -> bool:
        return any(at < len(self.parts) for at in self.places)
