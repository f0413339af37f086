"""Hand the Pulumi program what `mlyard up` has read and decided, so that it deploys just that."""

import dataclasses
import os
import pickle
from pathlib import Path

from mlyard.content import scratch
from mlyard.infra.engine.scopes import Scope
from mlyard.repo.reading import stack_files
from mlyard.repo.repository import PROJECT_FILES
from mlyard.repo.scaffolding import scaffold
from mlyard.resolved import ResolvedStack, Stack


@dataclasses.dataclass(frozen=True)
class Plan:
    stack: ResolvedStack
    commit: dict[str, str | None]
    """The annotations that say what is being deployed."""
    claim: str
    """What stands in for the stack's mark while this update is going on."""
    scope: Scope | None
    """None for a full update."""

    def for_pulumi(self) -> tuple[list[str], Path]:
        """Return the flags for `pulumi up`, and the file for the program. A partial program is safe only with both."""
        if self.scope and not self.scope.targets:
            raise ValueError("Without targets, Pulumi would delete all that a partial program omits.")
        # Only this user can enter the folder.
        (file := scratch.folder() / "plan").write_bytes(pickle.dumps(self))
        return [f"--target={urn}" for urn in self.scope.targets] if self.scope else [], file

    @staticmethod
    def read(file: Path) -> "Plan":
        plan: Plan = pickle.loads(file.read_bytes())
        return plan


def is_possible(stack: Stack) -> bool:
    """Say whether `pulumi up` would run this mlyard's program and nothing else, with no options of the user's."""
    file = next(stack.root / name for name in PROJECT_FILES if (stack.root / name).is_file())
    document = stack_files.read_mapping(file, file.name, [])
    project = document.data if document else {}
    runtime = project.get("runtime")
    runtime_options = runtime.get("options") if isinstance(runtime, dict) else None
    return (
        scaffold.has_stock_program(stack.root)
        and not project.keys() & {"main", "options"}
        # Any other may choose another Python, with another mlyard.
        and runtime_options in (None, {"toolchain": "pip"})
        # Pulumi reads these as flags.
        and not any(name.startswith("PULUMI_OPTION_") for name in os.environ)
        # Its builds are resources of another provider.
        and stack.settings.images.builder != "pulumi"
    )
