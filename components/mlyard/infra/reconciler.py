"""Declare the reconciler, with which a stack follows its branch."""

from collections.abc import Mapping

from mlyard.infra.component import Component, Options, Ready, Target
from mlyard.infra.registry import Registry


class Reconciler(Component):
    def __init__(
        self, target: Target, held: Mapping[str, str], registry: Registry, after: Ready, opts: Options = None
    ) -> None:
        super().__init__("Reconciler", "reconciler", opts)
        self._finish(None, after)
