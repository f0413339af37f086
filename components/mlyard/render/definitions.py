"""Render the definitions of mlyard's custom resources."""

import json
from pathlib import Path

from mlyard.api import Object, resources
from mlyard.api.base import STALLED, Resource
from mlyard.api.experiments import Experiment, Trial
from mlyard.api.pools import Pool
from mlyard.api.runs import Run
from mlyard.api.submissions import Submission
from mlyard.pods.metadata import Owner, protection

COLUMNS: dict[type[Resource], dict[str, str]] = {
    Submission: {"Run ID": ".status.runId"},
    Run: {"Phase": ".status.phase", "Message": ".status.message"},
    Pool: {"Model": ".spec.gpu.model", "For jobs": ".status.forJobs"},
    Experiment: {
        "State": ".status.phase",
        "Trials": ".status.trials",
        "Objective": ".status.objective",
        "Best": ".status.best.value",
        "Verdict": ".status.verdict.outcome",
        "Parameters": ".status.best.parameters",
    },
    Trial: {
        "State": ".status.phase",
        "Objective": ".spec.objective",
        "Value": ".status.value",
        "Parameters": ".spec.parameters",
        "Message": ".status.message",
    },
}
# These are the only record of what has ended. Without them, every job would run again.
_RECORDS = (Run, Experiment, Trial)
SCHEMAS = Path(__file__).with_name("structural_schemas.json")


def objects(owner: Owner) -> list[Object]:
    schemas = json.loads(SCHEMAS.read_bytes())
    return [_definition(owner, model, schemas[model.__name__]) for model in COLUMNS]


def _definition(owner: Owner, model: type[Resource], schema: Object) -> Object:
    kind = model.__name__
    names: Object = {"kind": kind, "plural": f"{kind.lower()}s", "singular": kind.lower(), "categories": ["mlyard"]}
    if model is Experiment:
        names["shortNames"] = ["pe"]
    columns = COLUMNS[model] | {"Problem": f'.status.conditions[?(@.type=="{STALLED}")].message'}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    return owner.make(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{names['plural']}.{resources.GROUP}",
        annotations=protection(model in _RECORDS),
        cluster_wide=True,
        spec={"group": resources.GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    )
