"""Let people and a stack's reconciler take turns, by a Lease in the stack's namespace.

Pulumi's own lock covers only Pulumi. This also covers the guards before it, and the repair of drift. Unlike that lock
it expires, so nobody has to clear it.
"""

import contextlib
import datetime
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.leases import Lease
from mlyard.infra.engine.locks import LockedError, Owner
from mlyard.tools.progress import say

LEASE = "mlyard-update"


@contextlib.contextmanager
def taken(api: Api, namespace: str, pause: Callable[[float], object] = time.sleep) -> Iterator[None]:
    """Wait for the turn, and keep it. `pause` is called to wait, and may raise to give up."""
    lease = Lease(api, f"{socket.gethostname()} (process {os.getpid()})", name=LEASE, namespace=namespace)
    # A login that may not even read it would otherwise wait for ever.
    api.get("Lease", LEASE, namespace)
    said = None
    # In a first update, the thread below takes the Lease as soon as there is a namespace for it.
    while not lease.is_held() and api.get("Namespace", namespace):
        seconds = lease.step()
        if not lease.is_held():
            if lease.holder and lease.holder != said:
                say(f"Waiting for the update of {(said := lease.holder)} ...")
            pause(min(seconds, 1))
    ended = threading.Event()
    keeping = threading.Thread(target=lease.keep, args=(ended, lambda: None), daemon=True)
    keeping.start()
    try:
        yield
    finally:
        ended.set()
        keeping.join()


def is_of_a_dead_reconciler(api: Api, lock: LockedError) -> bool:
    """Say whether Pulumi's lock was left by a reconciler that has since been killed. Ask only during a turn."""
    # A lock that was cut off while it was written names nobody.
    return all(_has_died(api, owner) for owner in lock.owners) and (bool(lock.owners) or lock.is_cut_off)


def _has_died(api: Api, owner: Owner) -> bool:
    if not owner.host.startswith(f"{resources.RECONCILER}-"):
        return False
    pod = api.get("Pod", owner.host, resources.SYSTEM_NAMESPACE) or {}
    containers = {each["name"]: each["state"] for each in pod.get("status", {}).get("containerStatuses", ())}
    running = containers.get(resources.MAIN_CONTAINER, {}).get("running")
    if not running:
        return True
    return datetime.datetime.fromisoformat(running["startedAt"]) > datetime.datetime.fromisoformat(owner.since)
