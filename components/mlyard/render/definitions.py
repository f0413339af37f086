"""Render the definitions of mlyard's custom resources."""

from mlyard.api import Object, resources
from mlyard.pods.metadata import Owner, protection

_TEXT: Object = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_RUN_ID = {"type": "string", "pattern": "^[0-9a-f]{10}$"}
_ANY_OBJECT: Object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_NUMBER: Object = {"type": "integer"}
_FLAG = {"type": "boolean"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_RUN_IDS = {"type": "object", "additionalProperties": _RUN_ID}


def objects(owner: Owner) -> list[Object]:
    return [make(owner) for make in (_submissions, _runs, _pools, _experiments, _trials)]


def _submissions(owner: Owner) -> Object:
    # Files are base64, but `format: byte` would refuse an empty one.
    spec = _fields(runId=_RUN_ID)
    spec["properties"] |= {"template": _ANY_OBJECT, "experiment": _plan()}
    spec["properties"] |= {"files": _TEXTS, "queue": _ANY_OBJECT, "after": _RUN_IDS, "deadline": _NUMBER}
    spec["properties"] |= {"schedule": _fields(cron=_TEXT, timeZone=_TEXT), "evaluatorGrace": _NUMBER}
    spec["properties"]["gang"] = {"type": "array", "items": _ANY_OBJECT}
    status = {"declared": _RUN_ID, "runId": _RUN_ID, "schedule": _TEXT, "scheduledSince": _TIME, "nextTick": _TIME}
    return _definition(owner, "Submission", spec, status, {"Run ID": ".status.runId"}, protect=False)


def _runs(owner: Owner) -> Object:
    spec = _fields(submission=_TEXT, runId=_RUN_ID, declared=_RUN_ID, number=_NUMBER)
    spec["properties"] |= {"tick": _TIME, "after": _RUN_IDS, "cancelled": _FLAG, "retried": _NUMBER}
    metric = _fields(name=_TEXT, value={"type": "number"})
    status = {
        "phase": {"type": "string", "enum": [phase.value for phase in resources.Phase]},
        "message": _TEXT,
        "failure": _fields(task=_TEXT, cause=_TEXT, output=_TEXT, attempt=_NUMBER),
        "arguments": {"type": "array", "items": _TEXT},
        "folder": _ANY_OBJECT,
        "result": _fields(task=_TEXT, attempt=_NUMBER, metrics={"type": "array", "items": metric}, problem=_TEXT),
        **dict.fromkeys(("gpus", "seconds", "deadlineFrom", "retried", "restarts", "retriesUsed"), _NUMBER),
        **dict.fromkeys(("startedAt", "endedAt", "runningSince", "stuckSince", "trainedAt"), _TIME),
        **dict.fromkeys(("blocked", "logsSaved", "toNotify", "trimmed"), _FLAG),
    }
    columns = {"Phase": ".status.phase", "Message": ".status.message"}
    # Runs are the only record of what has ended. Without them, every job would run again.
    return _definition(owner, "Run", spec, status, columns, protect=True)


def _plan() -> Object:
    count, texts = _NUMBER | {"minimum": 1}, {"type": "array", "items": _TEXT}
    parameter = _fields(path=_TEXT, variable=_TEXT, values=texts | {"minItems": 1})
    parameter["properties"] |= {"index": _NUMBER, "prefix": _TEXT}
    server = _fields(gpuPrice=_TEXT, template=_ANY_OBJECT)
    server["properties"] |= {"when": _TEXTS, "queue": _ANY_OBJECT}
    plan = _fields(
        objective=_fields(metric=_TEXT, maximize=_FLAG),
        parameters={"type": "array", "minItems": 1, "items": parameter},
        servers={"type": "array", "minItems": 1, "items": server},
        client=_ANY_OBJECT,
        algorithm=_TEXT | {"enum": ["model", "grid", "random"]},
        prices=_fields(currency=_TEXT, cpu=_TEXT, memory=_TEXT),
        confirm=_NUMBER,
        **dict.fromkeys(("trials", "parallel", "port", "batch", "trialTimeout"), count),
    )
    constraints = {"type": "array", "items": _fields(metric=_TEXT, bound=_TEXT, upper=_FLAG)}
    plan["properties"] |= {"target": _TEXTS, "baseline": _TEXTS, "constraints": constraints, "learnFrom": texts}
    return plan


def _experiments(owner: Owner) -> Object:
    status = {
        **dict.fromkeys(("phase", "message", "objective"), _TEXT),
        "trials": _NUMBER,
        "best": _fields(parameters=_TEXTS, value=_TEXT),
        "conditions": {"type": "array", "items": _fields(type=_TEXT, status=_TEXT, lastTransitionTime=_TIME)},
    }
    columns = {"State": ".status.phase", "Trials": ".status.trials", "Objective": ".status.objective"}
    columns |= {"Best": ".status.best.value", "Parameters": ".status.best.parameters"}
    made = _definition(owner, "Experiment", _fields(active=_FLAG, plan=_plan()), status, columns, protect=True)
    made["spec"]["names"]["shortNames"] = ["pe"]
    return made


def _trials(owner: Owner) -> Object:
    purpose = _TEXT | {"enum": ["baseline", "search", "confirm"]}
    spec = _fields(number=_NUMBER, purpose=purpose, objective=_TEXT, parameters=_TEXTS)
    status = {
        **dict.fromkeys(("phase", "message", "output", "value"), _TEXT),
        **dict.fromkeys(("startedAt", "endedAt", "stuckSince"), _TIME),
        "metrics": {"type": "object", "additionalProperties": {"type": "number"}},
        "reported": _TEXTS,
        "notes": {"type": "array", "items": _TEXT},
    }
    columns = {"State": ".status.phase", "Objective": ".spec.objective", "Value": ".status.value"}
    columns |= {"Parameters": ".spec.parameters", "Message": ".status.message"}
    return _definition(owner, "Trial", spec, status, columns, protect=True)


def _pools(owner: Owner) -> Object:
    status = {"observedGeneration": _NUMBER, "forJobs": _ANY_OBJECT}
    columns = {"Model": ".spec.gpu.model", "For jobs": ".status.forJobs"}
    return _definition(owner, "Pool", _ANY_OBJECT, status, columns, protect=False)


def _fields(**required: Object) -> Object:
    return {"type": "object", "required": list(required), "properties": required}


def _definition(
    owner: Owner, kind: str, spec: Object, status: Object, columns: dict[str, str], *, protect: bool
) -> Object:
    plural, properties = f"{kind.lower()}s", {"spec": spec, "status": {"type": "object", "properties": status}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    body = {
        "group": resources.GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["mlyard"]},
        "versions": [version],
    }
    name, annotations = f"{plural}.{resources.GROUP}", protection(protect)
    version_and_kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
    return owner.make(*version_and_kind, name, annotations=annotations, cluster_wide=True, spec=body)
