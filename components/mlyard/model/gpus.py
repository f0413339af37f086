"""Look up NVIDIA's cards, drivers and CUDA releases, and the TensorFlow builds for them."""

import dataclasses
import re
from collections.abc import Mapping

Version = tuple[int, ...]


def version(text: str) -> Version:
    return tuple(map(int, text.split(".")))


def spelled(number: Version) -> str:
    return ".".join(map(str, number))


def is_before(one: Version, other: Version) -> bool:
    """Compare as far as both are given, so that a driver written as 418 is not held to be older than 418.39."""
    length = min(len(one), len(other))
    return one[:length] < other[:length]


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    capability: str
    first_cuda: str | None = None
    first_driver: str | None = None
    """Certain for the cards that have MIG. For the others it is the driver of their first CUDA."""
    mig: tuple[str, ...] = ()
    """Its profiles, in the order of `_PLACES`."""
    ec2: Mapping[int, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """Instance types, by how many of it they have."""

    @property
    def is_before_turing(self) -> bool:
        """Whether it is of the generations that new drivers and cuDNN releases have dropped, as the V100 is."""
        return version(self.capability) < (7, 5)


def _family(name: str, largest: str = "48xlarge", with_four: str = "12xlarge 24xlarge") -> dict[int, tuple[str, ...]]:
    sizes = {1: "xlarge 2xlarge 4xlarge 8xlarge 16xlarge", 4: with_four, 8: largest}
    return {count: tuple(f"{name}.{size}" for size in each.split()) for count, each in sizes.items()}


def _profiles(small: int, double: int, half: int, whole: int) -> tuple[str, ...]:
    return tuple(f"{g}g.{gb}gb" for g, gb in [(1, small), (1, double), (2, double), (3, half), (4, half), (7, whole)])


CARDS = {
    card.name: card
    for card in (
        Card("V100", "7.0", "9.0", "384.81", ec2={8: ("p3dn.24xlarge",)}),
        Card("T4", "7.5", "10.0", "410.48", ec2=_family("g4dn", "metal", "12xlarge")),
        Card("A10G", "8.6", "11.0", "450.51.05", ec2=_family("g5")),
        Card("L4", "8.9", "11.8", "520.61.05", ec2=_family("g6")),
        Card("L40S", "8.9", "11.8", "520.61.05", ec2=_family("g6e")),
        Card("A100-40GB", "8.0", "11.0", "450.80.02", _profiles(5, 10, 20, 40), {8: ("p4d.24xlarge",)}),
        Card("A100-80GB", "8.0", "11.0", "450.80.02", _profiles(10, 20, 40, 80), {8: ("p4de.24xlarge",)}),
        Card("H100", "9.0", "11.8", "525.85.12", _profiles(10, 20, 40, 80), {1: ("p5.4xlarge",), 8: ("p5.48xlarge",)}),
        Card("H200", "9.0", "11.8", "550.90.07", _profiles(18, 35, 71, 141), {8: ("p5e.48xlarge", "p5en.48xlarge")}),
        Card("B200", "10.0", "12.8", "570.133.20", _profiles(23, 45, 90, 180), {8: ("p6-b200.48xlarge",)}),
    )
}

# A card has 8 memory slots. For each profile: how many it takes, and where it may start.
_PLACES = [(1, range(7)), (2, (0, 2, 4, 6)), (2, (0, 2, 4)), (4, (0, 4)), (4, (0,)), (8, (0,))]
_COMPUTE_SLICES = 7
MEDIA = "+me"

# Any release of a major runs on its floor driver. CUDA 10 has none, and needs the paired one.
FLOOR_DRIVERS = {11: "450.80.02", 12: "525.60.13", 13: "580"}
PAIRED_DRIVERS = {
    version(cuda): driver
    for cuda, driver in re.findall(
        r"(\S+)=(\S+)",
        """10.0=410.48 10.1=418.39 10.2=440.33
        11.0=450.51.05 11.1=455.23 11.2=460.27.03 11.3=465.19.01 11.4=470.42.01 11.5=495.29.05 11.6=510.39.01
        11.7=515.43.04 11.8=520.61.05
        12.0=525.60.13 12.1=530.30.02 12.2=535.54.03 12.3=545.23.06 12.4=550.54.14 12.5=555.42.02 12.6=560.28.03
        12.8=570.26 12.9=575.51.03
        13.0=580.65.06 13.1=590.44.01 13.2=595.45.04""",
    )
}
LEAST_CAPABILITY = {12: "5.0", 13: "7.5"}
LAST_VOLTA_DRIVER = 580

# The first TensorFlow release that was built with each CUDA.
_TENSORFLOW = {"1.15": "10.0", "2.1": "10.1", "2.4": "11.0", "2.5": "11.2", "2.12": "11.8", "2.15": "12.2"}
_TENSORFLOW |= {"2.16": "12.3", "2.18": "12.5"}
_LAST_TENSORFLOW = (2, 22)
# From this release TensorFlow loads cuDNN 9, and its own -gpu images still install cuDNN 8.
# https://github.com/tensorflow/build/issues/221
FIRST_TENSORFLOW_WITH_CUDNN_9 = (2, 18)
# Up to here `tensorflow[and-cuda]` pins its cuDNN. Later releases take the newest.
LAST_TENSORFLOW_THAT_PINS_CUDNN = (2, 19)
LAST_VOLTA_CUDNN = "9.10.2.21"

# The same for PyTorch's wheels on PyPI.
_TORCH = {"1.13": "11.7", "2.1": "12.1", "2.5": "12.4", "2.7": "12.6", "2.8": "12.8", "2.11": "13.0"}
# NVIDIA's own framework images are tagged by year and month. These are the first with each major of CUDA.
_NGC = {"20.06": "11", "23.01": "12", "25.08": "13"}


def card_called(name: str, gibibytes: float = 0) -> Card | None:
    """Find a card by any of its usual names: `t4`, `Tesla T4`, `nvidia-tesla-t4` or `NVIDIA-A100-SXM4-80GB`."""
    words = re.findall(r"[A-Z0-9]+", name.upper())
    if "NVL" in words:
        return None
    if "A100" in words:
        return CARDS["A100-80GB" if {"80GB", "80"} & set(words) or gibibytes > 60 else "A100-40GB"]
    return next((CARDS[word] for word in words if word in CARDS), None)


def cuda_of_tensorflow(release: Version) -> Version | None:
    return _cuda_of(release, _TENSORFLOW) if release[:2] <= _LAST_TENSORFLOW else None


def cuda_of_torch(release: Version) -> Version | None:
    return _cuda_of(release, _TORCH)


def cuda_of_ngc(release: Version) -> Version | None:
    return _cuda_of(release, _NGC)


def _cuda_of(release: Version, firsts: Mapping[str, str]) -> Version | None:
    builds = [version(cuda) for first, cuda in firsts.items() if version(first) <= release[:2]]
    return builds[-1] if builds else None


def mig_fits(card: Card, layout: Mapping[str, int]) -> bool:
    """Say whether one card can hold these slices at once. All of them must be among its profiles."""
    slices = [name.removesuffix(MEDIA) for name, count in layout.items() for _ in range(count)]
    with_media = sum(count for name, count in layout.items() if name.endswith(MEDIA))
    if with_media > 1 or sum(int(name[0]) for name in slices) > _COMPUTE_SLICES:
        return False
    taken: set[frozenset[int]] = {frozenset()}
    for name in slices:
        width, starts = _PLACES[card.mig.index(name)]
        spans = [frozenset(range(start, start + width)) for start in starts]
        taken = {slots | span for slots in taken for span in spans if not slots & span}
    return bool(taken)
