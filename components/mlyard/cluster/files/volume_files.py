"""List and copy the files of a volume, through a pod that mounts it."""

import contextlib
import json
import re
import select
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from mlyard.cluster import kubectl
from mlyard.cluster.api import Api
from mlyard.cluster.files import locations, volume_pods
from mlyard.cluster.files.locations import Location
from mlyard.cluster.files.run_folders import Folder
from mlyard.errors import MlyardError
from mlyard.resolved import Stack
from mlyard.runtime import transfer
from mlyard.text import blanked

_KUBECTLS_OWN_LINE = re.compile(r"^command terminated with exit code \d+$", re.MULTILINE)
_SECONDS_TO_EXIT = 10


class _Pipes(NamedTuple):
    to_pod: IO[bytes]
    from_pod: IO[bytes]


def listing(api: Api, stack: Stack, where: Location, run_id: str | None) -> list[transfer.Entry]:
    """Return what a folder holds, or the one file at this location."""
    folder = locations.to_read(api, stack, where.name, run_id)
    with _in_a_pod(api, stack, folder, where, "list") as pipes:
        return [transfer.Entry(*each) for each in _answer(pipes)]


def download(
    api: Api, stack: Stack, source: Location, run_id: str | None, destination: str, progress: transfer.Progress
) -> transfer.Summary:
    """Copy a file or a folder to this machine."""
    folder = locations.to_read(api, stack, source.name, run_id)
    with _in_a_pod(api, stack, folder, source, "send") as pipes:
        return transfer.receive(pipes.from_pod, destination, progress)


def upload(api: Api, stack: Stack, source: str, destination: Location, progress: transfer.Progress) -> transfer.Summary:
    """Copy a file or a folder of this machine to a volume."""
    if not Path(source).exists():
        raise MlyardError(f"{source}: No such file or directory")
    folder = locations.to_write(api, stack, destination.name)
    with _in_a_pod(api, stack, folder, destination, "receive") as pipes:

        def go_on(done: int, total: int) -> None:
            # The pod answers before the end only to say that it has failed.
            if select.select([pipes.from_pod], [], [], 0)[0]:
                raise transfer.BrokenStreamError
            progress(done, total)

        transfer.send(Path(source), transfer.name_of(source), pipes.to_pod, go_on)
        return transfer.Summary(*_answer(pipes))


@contextlib.contextmanager
def _in_a_pod(api: Api, stack: Stack, folder: Folder, where: Location, action: str) -> Iterator[_Pipes]:
    """Start the other end of a transfer, and yield its input and output. If it fails, say what it said."""
    request = {"action": action, "volume": volume_pods.MOUNT_PATH, "inside": folder.inside, **where._asdict()}
    is_writable = action == "receive"
    with volume_pods.mounted(api, stack, folder, writable=is_writable) as pod, tempfile.TemporaryFile() as errors:
        command = kubectl.pipe_command(stack, pod, [*volume_pods.COMMAND, json.dumps(request)])
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        assert process.stdin
        assert process.stdout
        try:
            yield _Pipes(process.stdin, process.stdout)
        except (transfer.BrokenStreamError, BrokenPipeError):
            raise MlyardError(_why_it_ended(process, errors)) from None
        except transfer.TransferError as error:
            raise MlyardError(str(error)) from None
        except OSError as error:
            raise MlyardError(transfer.explain(error)) from None
        finally:
            process.kill()
            process.wait()
            process.stdout.close()
            # What is still buffered has nowhere to go.
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()


def _answer(pipes: _Pipes) -> list[Any]:
    try:
        return list(json.loads(pipes.from_pod.readline()))
    except ValueError:
        raise transfer.BrokenStreamError from None


def _why_it_ended(process: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_SECONDS_TO_EXIT)
    errors.seek(0)
    said = _KUBECTLS_OWN_LINE.sub("", errors.read().decode(errors="replace")).strip()
    lines = map(blanked, said.splitlines())
    return "\n".join(lines) or "The connection to the volume's pod broke off. Run the command again."
