"""Keep the old paths of moved modules importable, where a user's generator or Pulumi program may name them."""

import importlib.machinery
import types
from typing import Any

# Each old module, with those that now hold its names.
MOVED = {
    **{f"spec.{name}": [f"model.{name}"] for name in ("base", "ci", "containers", "gpus", "images", "values")},
    "spec.apps": ["kinds.app.spec", "model.services"],
    "spec.experiments": ["kinds.serving_experiment.spec"],
    "spec.jobs": ["model.runs", "kinds.job.spec", "kinds.tensorflow_job.spec"],
    "spec.kinds": ["model.specs", "kinds.node_pool.spec", "kinds.volume.spec"],
    "spec.parameters": ["kinds.serving_experiment.parameters"],
    "spec.pools": ["kinds.node_pool.spec", "model.pools", "model.values"],
    "spec.resources": ["api.resources"],
    "spec.spark": ["kinds.spark_job.spec"],
    "spec.spark_conf": ["kinds.spark_job.spark_conf"],
    **{f"repo.{name}": [name, "text"] for name in ("documents", "problems", "resolved")},
    **{f"repo.{name}": [f"content.{name}"] for name in ("builds", "git")},
    **{f"repo.{name}": [f"repo.reading.{name}"] for name in ("spec_files", "stack_files")},
    "repo.edits": ["repo.editing.edits"],
    "repo.scaffold": ["repo.scaffolding.scaffold"],
    "infra.image": ["infra.images.image"],
    "infra.state": ["infra.engine.state"],
}


class Importer:
    """Serves the old paths. As the last on `sys.meta_path`, it is asked only for modules that have no file."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_ours = name.startswith("mlyard.") and name.removeprefix("mlyard.") in MOVED
        return importlib.machinery.ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        for new in reversed(MOVED[module.__name__.removeprefix("mlyard.")]):
            names = vars(importlib.import_module(f"mlyard.{new}"))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})
