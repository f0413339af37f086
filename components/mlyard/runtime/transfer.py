"""List files, and copy them over a stream. `mlyard cp` runs one end, and a pod that mounts the volume the other.

A stream is lines of JSON: a header, an entry for each folder, file and link, and a trailer. A file's bytes follow its
entry. Tar would not do, since an archive that is cut between two files reads as a whole one.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import stat
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any, Callable, Iterator, NamedTuple

Progress = Callable[[int, int], None]
"""Is told how many bytes have been copied, and how many there are."""

STAGING_PREFIX = ".mlyard-partial-"
_CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 20


class TransferError(Exception):
    """The files cannot be listed or copied. The message says why."""


class BrokenStreamError(TransferError):
    """The stream ended before its trailer."""


class Entry(NamedTuple):
    """A line of a folder's listing."""

    name: str
    type: str
    size: int | None
    modified: str
    target: str | None


class Summary(NamedTuple):
    """What a copy did."""

    destination: str
    files: int
    size: int
    warnings: list[str]


def entries(path: Path) -> list[Entry]:
    """Return what a folder holds, or the one file at this path."""
    if not path.is_dir():
        return [_entry(path)]
    found = []
    for child in sorted(path.iterdir()):
        # A running job may delete a file at any moment.
        with contextlib.suppress(FileNotFoundError):
            found.append(_entry(child))
    return found


def name_of(source: str) -> str:
    """Return the name that a copy takes inside a folder, or nothing for `FOLDER/.`, which means its contents."""
    name = source.rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") else name


def send(source: Path, name: str, stream: IO[bytes], progress: Progress) -> None:
    """Write a file or a folder to the stream."""
    kind = stat.S_IFMT(source.stat().st_mode)
    source = _real(source)
    if kind not in (stat.S_IFDIR, stat.S_IFREG):
        raise TransferError(f"{name} is neither a file nor a folder")
    found = list(_walk(source))
    total = sum(facts.st_size for _, facts in found if stat.S_ISREG(facts.st_mode))
    _write(stream, name=name, size=total, is_folder=source.is_dir())
    sent = 0
    for path, facts in found:
        inside = path.relative_to(source).as_posix()
        shown = name if path == source else inside
        if stat.S_ISDIR(facts.st_mode):
            _write(stream, type="folder", path=inside)
        elif stat.S_ISREG(facts.st_mode):
            for count in _send_file(path, inside, shown, stream):
                sent += count
                progress(sent, total)
        elif not stat.S_ISLNK(facts.st_mode):
            _warn(stream, f"{shown} was left out: it is neither a file, a folder nor a link")
        elif _is_within(target := _real(path), source):
            _write(stream, type="link", path=inside, target=os.path.relpath(target, path.parent))
        else:
            _warn(stream, f"{shown} was left out: it links to {target}, outside what is copied")
    _write(stream, type="end")
    stream.flush()


def receive(stream: IO[bytes], destination: str, progress: Progress, *, inherit: bool = False) -> Summary:
    """Put what the stream holds in place, once all of it has come.

    With `inherit`, new files take the owner and permissions of the folder above, so that its users can use them.
    """
    header = _read(stream)
    target = _target(destination, header["name"])
    _check_replaceable(target, is_folder=header["is_folder"])
    # The last step is a rename, which cannot leave its file system.
    beside = target if _is_folder(target) else target.parent
    model = next(each for each in (beside, *beside.parents) if each.exists()).stat() if inherit else None
    _make_folders(beside, model)
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=beside))
    try:
        unpacker = _Unpacker(stream, staging, model, lambda done: progress(done, header["size"]))
        unpacker.unpack()
        for old, new in list(_moves(unpacker.root, target)):
            old.replace(new)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Summary(str(target), unpacker.files, unpacker.size, unpacker.warnings)


def explain(error: OSError, root: Path | None = None, shown_as: str = "") -> str:
    """Describe an error by the path that the user knows, in which `shown_as` stands for `root`."""
    path = os.fsdecode(error.filename2 or error.filename or "")
    if root and path.startswith(str(root)):
        path = shown_as + path[len(str(root)) :].lstrip("/")
    return f"{path}: {error.strerror}" if path else str(error.strerror or error)


class _Unpacker:
    """Writes a stream's entries under a staging folder, and trusts none of their paths."""

    def __init__(
        self, stream: IO[bytes], staging: Path, model: os.stat_result | None, progress: Callable[[int], None]
    ) -> None:
        self.root, self.files, self.size = staging / "copy", 0, 0
        self.warnings: list[str] = []
        self._stream, self._model, self._progress = stream, model, progress
        self._incomplete = staging / "incomplete"
        # Only a folder that was made here can hold an entry, so nothing is ever written through a link.
        self._folders = {staging}

    def unpack(self) -> None:
        while (entry := _read(self._stream))["type"] != "end":
            if entry["type"] == "warning":
                self.warnings.append(entry["text"])
                continue
            path = self._place(entry["path"])
            if entry["type"] == "folder":
                _make_folders(path, self._model)
                self._folders.add(path)
            elif entry["type"] == "file":
                self._file(path, entry["size"], is_executable=entry["is_executable"])
            else:
                self._link(path, entry["target"])

    def _place(self, inside: str) -> Path:
        path = self.root / inside
        if ".." in Path(inside).parts or not _is_within(path, self.root) or path.parent not in self._folders:
            raise TransferError(f"The path {inside} leads out of the copy")
        if os.path.lexists(path):
            raise TransferError(f"Two files would be named {inside} here, where upper and lower case may be alike")
        return path

    def _link(self, path: Path, target: str) -> None:
        # A `..` that follows another link would lead elsewhere than it seems to.
        is_plain = target == os.path.normpath(target)
        if not (is_plain and _is_within(Path(os.path.normpath(path.parent / target)), self.root)):
            raise TransferError(f"The link {path.name} leads out of the copy")
        path.symlink_to(target)

    def _file(self, path: Path, size: int, *, is_executable: bool) -> None:
        mode = 0o777 if is_executable else 0o666
        with os.fdopen(os.open(self._incomplete, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for chunk in _chunks(self._stream, size, BrokenStreamError("The copy broke off")):
                file.write(chunk)
                self.size += len(chunk)
                self._progress(self.size)
        _inherit(self._incomplete, self._model, mode)
        self._incomplete.rename(path)
        self.files += 1


def _entry(path: Path) -> Entry:
    facts = path.lstat()
    modified = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(facts.st_mtime))
    if stat.S_ISLNK(facts.st_mode):
        return Entry(path.name, "link", None, modified, os.readlink(path))
    if stat.S_ISREG(facts.st_mode):
        return Entry(path.name, "file", facts.st_size, modified, None)
    return Entry(path.name, "folder" if stat.S_ISDIR(facts.st_mode) else "other", None, modified, None)


def _walk(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield a path and all under it, each folder before its contents. Links are not followed."""
    try:
        facts = path.lstat()
        children = sorted(path.iterdir()) if stat.S_ISDIR(facts.st_mode) else []
    except FileNotFoundError:
        return
    yield path, facts
    for child in children:
        if not child.name.startswith(STAGING_PREFIX):
            yield from _walk(child)


def _send_file(path: Path, inside: str, shown: str, stream: IO[bytes]) -> Iterator[int]:
    """Write one file, and yield the size of each piece. Its size is read afresh, since a job may have replaced it."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        if inside == ".":
            raise
        _warn(stream, f"{shown} was left out: it was deleted during the copy")
        return
    with file:
        before = os.fstat(file.fileno())
        _write(stream, type="file", path=inside, size=before.st_size, is_executable=bool(before.st_mode & stat.S_IXUSR))
        shrank = TransferError(f"{shown} became shorter during the copy; try again once it is written")
        for chunk in _chunks(file, before.st_size, shrank):
            stream.write(chunk)
            yield len(chunk)
        after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        _warn(stream, f"{shown} was being written during the copy, so it may be incomplete")


def _chunks(stream: IO[bytes], size: int, if_short: TransferError) -> Iterator[bytes]:
    while size > 0:
        chunk = stream.read(min(size, _CHUNK_BYTES))
        if not chunk:
            raise if_short
        size -= len(chunk)
        yield chunk


def _write(stream: IO[bytes], **fields: object) -> None:
    stream.write(json.dumps(fields).encode() + b"\n")


def _warn(stream: IO[bytes], text: str) -> None:
    _write(stream, type="warning", text=text)


def _read(stream: IO[bytes]) -> Any:
    try:
        return json.loads(stream.readline(_LONGEST_LINE))
    except ValueError:
        raise BrokenStreamError("The copy broke off") from None


def _target(destination: str, name: str) -> Path:
    """Return where the copy goes: into the destination if that is a folder or ends with a slash, else in its place."""
    if "/" in name or name == "..":
        raise TransferError(f"The name {name} leads out of the destination")
    path = Path(destination)
    if path.is_dir() or destination.endswith("/"):
        return _real(path) / name
    return _real(path.parent) / path.name


def _moves(staged: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the renames that merge the copy into what is there."""
    _check_replaceable(target, is_folder=_is_folder(staged))
    if _is_folder(target):
        for child in sorted(staged.iterdir()):
            yield from _moves(child, target / child.name)
    else:
        yield staged, target


def _check_replaceable(target: Path, *, is_folder: bool) -> None:
    if os.path.lexists(target) and _is_folder(target) != is_folder:
        there = "a file or a link, and a folder" if is_folder else "a folder, and a file"
        raise FileExistsError(0, f"is {there} would take its place; choose another destination", str(target))


def _make_folders(path: Path, model: os.stat_result | None) -> None:
    if not path.is_dir():
        _make_folders(path.parent, model)
        path.mkdir(exist_ok=True)
        _inherit(path, model, 0o7777)


def _inherit(path: Path, model: os.stat_result | None, mask: int) -> None:
    # Only root may give a file away, and some storage has no owners at all.
    if model is not None:
        with contextlib.suppress(OSError):
            path.chmod((model.st_mode | stat.S_IRWXU) & mask)
            os.chown(path, model.st_uid, model.st_gid)


def _real(path: Path) -> Path:
    """Follow links. Unlike `Path.resolve`, this does not raise on a loop of them."""
    return Path(os.path.realpath(path))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_within(path: Path, folder: Path) -> bool:
    return path == folder or folder in path.parents


def _idle() -> None:
    """Keep the pod running. Once told to stop, let a copy that was cut off remove its staging folder."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pause()
    while len(list(Path("/proc").glob("[0-9]*"))) > 1:
        time.sleep(0.1)


def _serve(action: str, volume: Path, root: Path, path: str, name: str) -> None:
    """Do the pod's part of a command, on a path under `root`."""
    if not _is_within(_real(root / path), volume):
        raise TransferError(f"{name}:{path} is a link that leads out of the volume")
    if action == "list":
        print(json.dumps(entries(root / path)))
    elif action == "send":
        send(root / path, name_of(path), sys.stdout.buffer, lambda *_: None)
    else:
        summary = receive(sys.stdin.buffer, f"{root}/{path}", lambda *_: None, inherit=True)
        inside = Path(summary.destination).relative_to(volume)
        print(json.dumps(summary._replace(destination=f"{name}:{inside}")))


def _fail(message: str) -> None:
    """Say why, answer with an empty line, and read on: `kubectl exec` hangs if its input is left unread."""
    print(message, file=sys.stderr, flush=True)
    print(flush=True)
    while sys.stdin.buffer.read(_CHUNK_BYTES):
        pass
    sys.exit(1)


def main() -> None:
    """Serve the request that is the only argument, in JSON. With none, wait to be stopped."""
    if len(sys.argv) == 1:
        _idle()
        return
    request = json.loads(sys.argv[1])
    volume = Path(request["volume"])
    root = volume / request["inside"]
    # In the middle of a file that is being sent, an empty line would be taken for its content.
    fail = _fail if request["action"] == "receive" else sys.exit
    try:
        _serve(request["action"], volume, root, request["path"], request["name"])
    except OSError as error:
        fail(explain(error, root, f"{request['name']}:"))
    except TransferError as error:
        fail(str(error))


if __name__ == "__main__":
    main()
