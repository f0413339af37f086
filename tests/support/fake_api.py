"""An API server in memory. `make test-api` runs the controller's tests on a real one too, which keeps this honest."""

import copy
import itertools
import json

from mlyard.api import resources
from mlyard.cluster.api import ApiError, selector

_CUSTOM = ("Submission", "Run", "Pool", "Experiment", "Trial", "JobSet", "Workload", "ClusterQueue")


class FakeApi:
    context = "fake"

    def __init__(self, *objects):
        self.objects, self.created, self.calls = {}, [], 0
        self._numbers = itertools.count(1)
        for obj in objects:
            self.create(obj)
            if "status" in obj:
                self.objects[_key(obj)]["status"] = copy.deepcopy(obj["status"])

    def get(self, kind, name, namespace=None):
        self.calls += 1
        return _copied(self.objects.get((kind, namespace, name)))

    def list(self, kind, namespace=None, labels=None, *, metadata_only=False, fields=""):
        return next(self.pages(kind, namespace, selector(labels), fields=fields))["items"]

    def pages(self, kind, namespace=None, labels="", *, metadata_only=False, fields=""):
        self.calls += 1
        found = [obj for key, obj in self.objects.items() if key[0] == kind and namespace in (None, key[1])]
        chosen = [obj for obj in found if _has_labels(obj, labels) and _has_fields(obj, fields)]
        yield {"metadata": {"resourceVersion": "0"}, "items": _copied(chosen)}

    def create(self, obj, *, dry_run=False, exist_ok=False):
        stored, number = _copied(obj), str(next(self._numbers))
        given = {"uid": number, "generation": 1, "creationTimestamp": resources.stamp(resources.now())}
        stored["metadata"] = given | stored["metadata"] | {"resourceVersion": number}
        if _key(stored) in self.objects:
            if exist_ok:
                return {}
            raise ApiError(409, "already exists")
        if obj["kind"] in _CUSTOM:
            stored.pop("status", None)
        if not dry_run:
            self.objects[_key(stored)] = stored
            self.created.append((obj["kind"], stored["metadata"]["name"]))
        return _copied(stored)

    def patch(self, obj, changes, subresource="", *, dry_run=False):
        changed = _copied(self._stored(obj, changes.get("metadata", {})))
        _merge(changed, _copied(changes))
        return changed if dry_run else self._update(changed, subresource)

    def replace(self, obj, subresource=""):
        stored = self._stored(obj, obj["metadata"])
        return self._update(_copied(obj | {"metadata": stored["metadata"] | obj["metadata"]}), subresource)

    def apply(self, obj, manager):
        return self.patch(obj, obj) if _key(obj) in self.objects else self.create(obj)

    def delete(self, obj, **options):
        if _key(obj) not in self.objects:
            return
        metadata = self._stored(obj, options.get("preconditions", {}))["metadata"]
        if options.get("propagationPolicy") == "Foreground" and "deletionTimestamp" not in metadata:
            metadata["finalizers"] = [*metadata.get("finalizers", ()), "foregroundDeletion"]
        if not metadata.get("finalizers"):
            del self.objects[_key(obj)]
        elif "deletionTimestamp" not in metadata:
            metadata["deletionTimestamp"] = resources.stamp(resources.now())
            metadata["generation"] += 1
            metadata["resourceVersion"] = str(next(self._numbers))

    def _stored(self, obj, expected):
        if _key(obj) not in self.objects:
            raise ApiError(404, "not found")
        stored = self.objects[_key(obj)]
        if expected.get("resourceVersion") not in (None, stored["metadata"]["resourceVersion"]):
            raise ApiError(409, "the object has been modified")
        return stored

    def _update(self, new, subresource):
        old = self.objects[_key(new)]
        if subresource == "status":
            new = _copied(old) | {"status": new.get("status", {})}
        elif new["kind"] in _CUSTOM:
            new.pop("status", None)
            new |= {"status": old["status"]} if "status" in old else {}
        if new != old:
            new["metadata"]["resourceVersion"] = str(next(self._numbers))
            if new.get("spec") != old.get("spec"):
                new["metadata"]["generation"] += 1
        self.objects[_key(new)] = new
        if "deletionTimestamp" in new["metadata"] and not new["metadata"].get("finalizers"):
            del self.objects[_key(new)]
        return _copied(new)


def _has_labels(obj, wanted):
    labels = resources.labels_of(obj)
    terms = (term.partition("=") for term in wanted.split(",") if term)
    return all(labels.get(key) == value if is_equal else key in labels for key, is_equal, value in terms)


def _has_fields(obj, wanted):
    for path, _, value in (term.partition("=") for term in wanted.split(",") if term):
        part, field = path.removesuffix("!").split(".")
        if (obj.get(part, {}).get(field) == value) == path.endswith("!"):
            return False
    return True


def _copied(obj):
    return json.loads(json.dumps(obj))


def _merge(stored, changes):
    for key, value in changes.items():
        if value is None:
            stored.pop(key, None)
        elif isinstance(value, dict):
            _merge(stored.setdefault(key, {}), value)
        else:
            stored[key] = value


def _key(obj):
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]
