"""Look up what an EC2 instance type has."""

import re

from mlyard.model import gpus

_CPUS_OF_AN_XLARGE = 4
_CPUS_OF_METAL = {"g4dn.metal": 96}


def has_gpus(name: str) -> bool:
    """Go by the family: those with GPUs start with g or p."""
    return name.startswith(("g", "p"))


def cards(name: str) -> tuple[gpus.Card, int] | None:
    """Return the type's card and how many it has, if mlyard knows."""
    for card in gpus.CARDS.values():
        for count, names in card.ec2.items():
            if name in names:
                return card, count
    return None


def cpus(name: str) -> int | None:
    """Return the vCPUs of a type with GPUs, which its size gives."""
    if size := re.fullmatch(r".+\.([0-9]*)xlarge", name):
        return int(size[1] or 1) * _CPUS_OF_AN_XLARGE
    return _CPUS_OF_METAL.get(name)
