"""Find out whether the owner of Pulumi's lock on a stack is still alive. The lock itself never expires."""

import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

from mlyard.errors import MlyardError

_OWNER = re.compile(r"created by (.*)@(\S+) \(pid (\d+)\) at (\S+)")
# A self-managed backend's lock, one that was cut off while it was written, and Pulumi Cloud's.
_CUT_OFF = "error: unexpected end of JSON input"
_LOCKED = re.compile(f"stack is currently locked|{_CUT_OFF}|Another update is currently")


class Owner(NamedTuple):
    user: str
    host: str
    pid: int
    since: str

    def __str__(self) -> str:
        return f"{self.user}@{self.host} (process {self.pid}) since {self.since}"

    @property
    def is_alive(self) -> bool | None:
        """None if that cannot be known from this machine."""
        if self.host != socket.gethostname():
            return None
        try:
            os.kill(self.pid, 0)
            name, _, rest = Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")
        except ProcessLookupError:
            return False
        except OSError:
            return True
        # The number may have gone to another program, or nobody may have collected the dead one.
        return "pulumi" in name and not rest.startswith("Z")


class LockedError(MlyardError):
    """Another update holds the stack, or held it when it died."""

    def __init__(self, stack: str, owners: list[Owner], *, is_cut_off: bool = False) -> None:
        self.owners, self.is_cut_off = owners, is_cut_off
        self.holder = " and ".join(map(str, owners)) or "another update"
        fix = f"Wait for that update to end. If it is dead, run `mlyard recover --stack {stack}`."
        super().__init__(f"Stack {stack} is locked by {self.holder}. {fix}")


def check(stack: str, errors: str) -> None:
    """Raise LockedError if Pulumi's error output says that the stack is locked."""
    if _LOCKED.search(errors):
        owners = [Owner(user, host, int(pid), since) for user, host, pid, since in _OWNER.findall(errors)]
        raise LockedError(stack, owners, is_cut_off=_CUT_OFF in errors)
