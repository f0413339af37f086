"""A cluster and a Pulumi state as an `up` would leave them."""

from mlyard import render
from mlyard.api import resources
from mlyard.infra.engine.state import State
from mlyard.pods.metadata import fingerprint
from support.fake_api import FakeApi


def applied(repo, stack="local"):
    objects = render.objects(repo.resolve(stack))
    for obj in objects:
        obj["metadata"]["annotations"] = resources.annotations_of(obj) | {resources.APPLIED: fingerprint(obj)}
    return objects


def cluster(repo, stack="local"):
    return FakeApi(*applied(repo, stack))


def state_of(api):
    recorded = [
        {"urn": f"mlyard:index:{kind}::{name}", "type": kind, "inputs": obj, "outputs": obj}
        for kind, namespace, name in api.objects
        for obj in [api.get(kind, name, namespace)]
    ]
    return State({"deployment": {"resources": recorded}})
