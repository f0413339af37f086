"""Make a reconciler's pod on the sandbox see what a command on the sandbox's machine sees."""

import getpass
import os
import pwd
import socket
import threading
from pathlib import Path

from mlyard.model.source import OWN_REPOSITORY
from mlyard.reconciler.assignment import Assignment
from mlyard.render import reconciler
from mlyard.sandbox import layout, relay, sharing
from mlyard.sandbox.layout import Sandbox

_SANDBOX = Sandbox(Path(reconciler.SANDBOX))


def is_here() -> bool:
    return _SANDBOX.folder.exists()


def seed_registry() -> str:
    return str(_SANDBOX.read("images")["mirror"])


def settle(assignment: Assignment) -> Assignment:
    # The state names the stand-ins' charts by their paths in the machine's cache.
    cache = (sharing.links_of(_SANDBOX, assignment.namespace) / "cache").readlink()
    cache.parent.mkdir(parents=True, exist_ok=True)
    cache.symlink_to(reconciler.SANDBOX_CACHE)
    _become_the_owner_of(_SANDBOX.folder)
    os.environ["MLYARD_SANDBOX_IMAGES"] = str(_SANDBOX.record("images"))
    # Image references name the seed registry by the port that it has on the machine's loopback.
    listener = socket.create_server(("127.0.0.1", _SANDBOX.read("config")["seedPort"]))
    threading.Thread(target=relay.serve, args=(listener, layout.SEED_PORT, layout.BRIDGE_ADDRESS), daemon=True).start()
    source = assignment.source
    if source.git == OWN_REPOSITORY:
        source = source.model_copy(update={"git": reconciler.SANDBOX_REPOSITORY})
    return assignment.but(source=source, state=_SANDBOX.pulumi_state)


def _become_the_owner_of(folder: Path) -> None:
    """Otherwise the state would get files that the owner's own `up` cannot replace."""
    owner = folder.stat()
    if owner.st_uid not in {each.pw_uid for each in pwd.getpwall()}:
        # OpenSSH and Pulumi want the user to have a name.
        with Path("/etc/passwd").open("a") as users:
            users.write(f"owner:x:{owner.st_uid}:{owner.st_gid}::/tmp:/bin/sh\n")
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    os.environ |= {"HOME": "/tmp", "USER": getpass.getuser()}
