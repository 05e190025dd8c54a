"""The back end. The async forms that it does not define are the base class's, on threads.

Each method gets its sandbox before it catches refusals: a failure to have one is never the model's.
"""

import asyncio
import posixpath
import threading
from collections.abc import Callable

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)

from berth import Execution, Path, Sandbox
from berth.deepagents import _execute, _files, _search
from berth.deepagents._refusal import REFUSALS, Refusal, about, code

_WORKSPACE = "/workspace"


class BerthBackend(SandboxBackendProtocol):
    """Gives a deep agent a sandbox: `create_deep_agent(model, backend=BerthBackend(sandbox))`.

    In place of a sandbox it takes a function, which is asked for one at each use. `timeout` is the
    seconds that a command gets unless the model says otherwise, and `shell` reads the commands.

    `legacy` is for code that expects Deep Agents' rules from before 0.7: `write` refuses a file
    that exists, and `glob` gives relative paths and directories too.
    """

    def __init__(
        self,
        sandbox: Sandbox | Callable[[], Sandbox],
        *,
        timeout: int = 120,
        shell: str = "sh",
        legacy: bool = False,
    ) -> None:
        if not isinstance(sandbox, Sandbox) and not callable(sandbox):
            given = type(sandbox).__name__
            raise TypeError(f"needs a berth.Sandbox, also for an async agent, and not {given}")
        self._sandbox = sandbox
        self._timeout = timeout
        self._shell = shell
        self._legacy = legacy
        # A model's calls run side by side, and each edit must see the one before it.
        self._writing = threading.Lock()

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox if isinstance(self._sandbox, Sandbox) else self._sandbox()

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """A `timeout` of zero means none."""
        sandbox = self.sandbox
        try:
            return _execute.collect(self._start(sandbox, command, timeout))
        except REFUSALS as error:
            return _not_run(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        sandbox = await asyncio.to_thread(lambda: self.sandbox)
        try:
            return await _execute.in_threads(lambda: self._start(sandbox, command, timeout))
        except REFUSALS as error:
            return _not_run(error)

    def _start(self, sandbox: Sandbox, command: str, timeout: int | None) -> Execution:
        # One pipe for both streams keeps them in order.
        argv = [self._shell, "-c", f"exec 2>&1; {command}"]
        seconds = self._timeout if timeout is None else timeout
        return sandbox.stream(argv, timeout=seconds or None)

    def ls(self, path: str) -> LsResult:
        sandbox = self.sandbox
        try:
            entries = [
                FileInfo(
                    path=posixpath.join(path, _printable(info.name)),
                    is_dir=info.kind == "directory",
                    size=info.size,
                    modified_at=info.modified.isoformat(),
                )
                for info in _path(sandbox, path).scandir()
            ]
        except REFUSALS as error:
            return LsResult(error=about(path, error))
        return LsResult(entries=entries)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        sandbox = self.sandbox
        try:
            return _files.read(_path(sandbox, file_path), offset, limit)
        except REFUSALS as error:
            return ReadResult(error=about(file_path, error))

    def write(self, file_path: str, content: str) -> WriteResult:
        sandbox = self.sandbox
        try:
            path = _path(sandbox, file_path)
            with self._writing:
                if self._legacy and path.exists():
                    raise Refusal("it already exists")
                path.write_text(content)
        except REFUSALS as error:
            return WriteResult(error=about(file_path, error))
        return WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        sandbox = self.sandbox
        try:
            path = _path(sandbox, file_path)
            with self._writing:
                count = _files.edit(path, old_string, new_string, everywhere=replace_all)
        except REFUSALS as error:
            return EditResult(error=about(file_path, error))
        return EditResult(path=file_path, occurrences=count)

    def delete(self, file_path: str) -> DeleteResult:
        sandbox = self.sandbox
        try:
            _path(sandbox, file_path).rmtree()
        except REFUSALS as error:
            return DeleteResult(error=about(file_path, error))
        return DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        root = path or _WORKSPACE
        sandbox = self.sandbox
        try:
            return _search.glob(sandbox, _path(sandbox, root), pattern, legacy=self._legacy)
        except REFUSALS as error:
            return GlobResult(error=about(root, error))

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        root = path or _WORKSPACE
        sandbox = self.sandbox
        try:
            return _search.grep(sandbox, _path(sandbox, root), pattern, glob, max_count)
        except REFUSALS as error:
            return GrepResult(error=about(root, error))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        sandbox = self.sandbox
        try:
            _path(sandbox, path).write_bytes(content)
        except REFUSALS as error:
            return FileUploadResponse(path, error=code(error))
        return FileUploadResponse(path)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        sandbox = self.sandbox
        try:
            file = _path(sandbox, path)
            _files.readable_size(file)
            return FileDownloadResponse(path, content=file.read_bytes())
        except REFUSALS as error:
            return FileDownloadResponse(path, error=code(error))


def _path(sandbox: Sandbox, path: str) -> Path:
    if not path.startswith("/"):
        raise Refusal("invalid_path")
    return sandbox.path(path)


def _not_run(error: Exception) -> ExecuteResponse:
    """126 is a shell's code for a command that cannot be run."""
    return ExecuteResponse(f"The command was not run: {code(error)}", exit_code=126)


def _printable(name: str) -> str:
    """A name that is not UTF-8 has surrogates, which no request to a model can carry."""
    return name.encode(errors="surrogateescape").decode(errors="replace")
