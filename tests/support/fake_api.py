"""An API server in memory, for states that are slow or hard to bring about on a real one."""

import copy
import itertools

from mlyard.cluster.api import ApiError
from mlyard.controller import records


class KilledError(Exception):
    """The caller's process ended here."""


class FakeApi:
    context = "fake"

    def __init__(self, *objects):
        self.objects, self.created, self.calls = {}, [], 0
        self.writes_until_killed = None
        self._numbers = itertools.count(1)
        for obj in objects:
            self.create(obj)

    def get(self, kind, name, namespace=None):
        self.calls += 1
        return copy.deepcopy(self.objects.get((kind, namespace, name)))

    def list(self, kind, namespace=None, labels=None, *, metadata_only=False, fields=""):
        self.calls += 1
        return [
            copy.deepcopy(obj)
            for (its_kind, its_namespace, _), obj in self.objects.items()
            if its_kind == kind
            and namespace in (None, its_namespace)
            and (labels or {}).items() <= obj["metadata"].get("labels", {}).items()
        ]

    def create(self, obj, *, dry_run=False, exist_ok=False):
        if _key(obj) in self.objects:
            if exist_ok:
                return {}
            raise ApiError(409, "already exists")
        stored = copy.deepcopy(obj)
        number = str(next(self._numbers))
        given = {"uid": number, "resourceVersion": number, "generation": 1, "creationTimestamp": records.stamp()}
        stored["metadata"] = given | stored["metadata"]
        if not dry_run:
            self.objects[_key(obj)] = stored
            self.created.append((obj["kind"], obj["metadata"]["name"]))
            self._wrote()
        return copy.deepcopy(stored)

    def patch(self, obj, changes, subresource="", *, dry_run=False):
        stored = copy.deepcopy(self.objects[_key(obj)]) if dry_run else self.objects[_key(obj)]
        _merge(stored, copy.deepcopy(changes))
        stored["metadata"]["resourceVersion"] = str(next(self._numbers))
        if "deletionTimestamp" in stored["metadata"] and not stored["metadata"].get("finalizers"):
            del self.objects[_key(obj)]
        self._wrote()

    def replace(self, obj):
        self.objects[_key(obj)]["spec"] = copy.deepcopy(obj["spec"])
        self._wrote()

    def apply(self, obj, manager):
        return self.patch(obj, obj) if _key(obj) in self.objects else self.create(obj)

    def delete(self, obj, **options):
        if _key(obj) not in self.objects:
            return
        metadata = self.objects[_key(obj)]["metadata"]
        if not options.get("preconditions", {}).items() <= metadata.items():
            raise ApiError(409, "precondition failed")
        if metadata.get("finalizers"):
            metadata["deletionTimestamp"] = "now"
        else:
            del self.objects[_key(obj)]
        self._wrote()

    def _wrote(self):
        if self.writes_until_killed is not None:
            self.writes_until_killed -= 1
            if self.writes_until_killed <= 0:
                self.writes_until_killed = None
                raise KilledError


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
