"""What the rest of mlyard works from: a stack whose every file has been read and checked."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from mlyard import spec
from mlyard.repo.builds import BuildContext
from mlyard.repo.content import gaps
from mlyard.repo.content.bundles import Bundle
from mlyard.repo.documents import Document
from mlyard.repo.pins import Pinned
from mlyard.repo.problems import Problem
from mlyard.spec import resources
from mlyard.spec.kinds import Role
from mlyard.spec.settings import SANDBOX_CONTEXT


@dataclasses.dataclass(frozen=True)
class ResolvedSpec:
    spec: spec.Spec
    document: Document
    builds: Mapping[tuple[str, ...], BuildContext]
    """The image to build for each role that has one, by the role's path."""
    files: Mapping[str, bytes]
    run_id: str | None
    pin: Pinned | None = None
    code: Mapping[tuple[str, ...], Bundle] = dataclasses.field(default_factory=dict)
    """The code of each role that has any, by the role's path."""
    files_with_comments: Mapping[str, bytes] | None = None
    """What 0.1.0 shipped, if it took a comment for an import."""
    former_run_id: str | None = None
    """The ID that 0.1.0 gave this job, if that may differ."""
    stands_for: str | None = None
    """The job's own ID, while `run_id` is the former one that it was deployed under."""

    def shipped_sizes(self) -> dict[str, int]:
        """Return the size of each file that its pods' working directories start with, by its path there."""
        sizes = {name: len(content) for name, content in self.files.items()}
        for bundle in {each.digest: each for each in self.code.values()}.values():
            sizes |= bundle.sizes()
        return {gaps.shown(name): sizes[name] for name in sorted(sizes)}


@dataclasses.dataclass(frozen=True)
class Stack:
    """A stack without its specs: enough to find what it has deployed."""

    project: str
    name: str
    root: Path
    settings: spec.StackSettings

    @property
    def namespace(self) -> str:
        return self.settings.cluster.namespace or f"mlyard-{self.name}"

    @property
    def context(self) -> str:
        return self.settings.cluster.context or SANDBOX_CONTEXT

    @property
    def labels(self) -> dict[str, str]:
        """The labels that mark an object as this stack's."""
        return {resources.PROJECT: self.project, resources.STACK: self.name}


@dataclasses.dataclass(frozen=True)
class ResolvedStack(Stack):
    specs: Mapping[str, ResolvedSpec]
    warnings: tuple[Problem, ...] = ()

    @functools.cached_property
    def pools(self) -> dict[str, spec.NodePool]:
        """The pools that workloads are placed on: none where the cluster has no GPUs."""
        if self.settings.cluster.gpus == "none":
            return {}
        return {name: each.spec for name, each in self.specs.items() if isinstance(each.spec, spec.NodePool)}

    def pools_for(self, role: Role) -> list[spec.NodePool]:
        """Return the pools that a role could run on. In a valid stack there is at most one."""
        wanted = role.resources
        if wanted.pool:
            return [self.pools[wanted.pool]] if wanted.pool in self.pools else []
        # Whole cards or slices are counted, so that turning time-slicing on for a pool draws no workload to it.
        return [
            pool
            for pool in self.pools.values()
            if pool.gpu and bool(wanted.mig) == bool(pool.sharing.mig)
            if 0 < wanted.gpus <= pool.gpu.per_node * (pool.sharing.mig.get(wanted.mig, 0) if wanted.mig else 1)
        ]

    def with_images(self, **changes: object) -> "ResolvedStack":
        """Return the stack with other `images` settings, which no check and no run ID depends on."""
        images = self.settings.images.model_copy(update=changes)
        return dataclasses.replace(self, settings=self.settings.model_copy(update={"images": images}))
