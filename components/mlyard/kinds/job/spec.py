"""Define the fields of a Job."""

from typing import Literal

from mlyard.model import Group


class Job(Group):
    """Any program, run once on one worker or several."""

    kind: Literal["Job"] = "Job"
    framework: Literal["pytorch"] | None = None
    """With `pytorch`, workers start together and get what `torch.distributed` needs."""
