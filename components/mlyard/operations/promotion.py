"""Pin a spec in one stack to the exact commit and images with which another runs it."""

import json

from mlyard import render
from mlyard.api import Phase, resources
from mlyard.cluster import registries
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import status
from mlyard.content import git
from mlyard.errors import MlyardError
from mlyard.infra import engine
from mlyard.infra.engine import former_ids
from mlyard.infra.guards.change import applied
from mlyard.model import Role
from mlyard.model.settings import Pin
from mlyard.operations import connection
from mlyard.pods import images
from mlyard.pods.metadata import fingerprint
from mlyard.repo import Repository
from mlyard.repo.editing import yaml_edit
from mlyard.repo.editing.edits import Draft
from mlyard.repo.resolving import pins
from mlyard.resolved import ResolvedSpec, ResolvedStack, Stack
from mlyard.tools import crane
from mlyard.tools.process import say


def promote(draft: Draft, name: str, source: str, target: str) -> None:
    """Pin a spec in the stack `target` to the commit and the images that `source` runs."""
    draft.repository.stack(target)
    api, deployed = connection.open_stack(source)
    pin = pin_of(api, draft.repository, deployed, name)
    if isinstance(draft.repository.written_setting(target, "pins").get(name), str):
        draft.set_setting(target, ["pins", name], "{}")
    draft.set_setting(target, ["pins", name, "ref"], json.dumps(pin.ref))
    draft.set_setting(target, ["pins", name, "promotedFrom"], yaml_edit.scalar(source))
    draft.set_setting(target, ["pins", name, "images"], None)
    for role, reference in pin.images.items():
        draft.set_setting(target, ["pins", name, "images", role], yaml_edit.scalar(reference))
    if name not in draft.checked().resolve(target).specs:
        raise MlyardError(f"Stack {target} leaves out {name}. Add it to its mlyard:include first.")


def pin_of(api: Api, repository: Repository, source: Stack, name: str) -> Pin:
    [row] = status.rows(api, source, [name])
    if row.category == "apps" and not row.is_well:
        raise MlyardError(f"{name} is {row.state} on {source.name}: {row.detail}. Promote it once it is Ready.")
    if row.run_id and row.state != Phase.SUCCEEDED:
        say(f"{name} has not succeeded on {source.name}: it is {row.state}.")
    commit, stack = _as_deployed(api, repository, source, name)
    resolved, found = stack.specs[name], {}
    for role in resolved.spec.roles:
        if digest := _digest(api, stack, resolved, role):
            context, platform = resolved.builds.get(role.path), stack.settings.images.platform
            found[role.name] = f"{pins.image_name(role.container.image, context, platform)}@{digest}"
        else:
            say(f"No pod of {name}/{role.name} has run on {source.name}, so its image stays as it is written.")
    return Pin(ref=resolved.pin.commit if resolved.pin else commit, promoted_from=source.name, images=found)


def _as_deployed(api: Api, repository: Repository, source: Stack, name: str) -> tuple[str, ResolvedStack]:
    """Return the deployed commit and the stack there, having checked that this gives the spec's live objects."""
    again = f"Commit everything and run `mlyard up --stack {source.name}` first."
    commit = status.deployed_commit(api, source)
    if commit is None:
        raise MlyardError(f"Stack {source.name} was not deployed from a commit. {again}")
    commit = commit.removesuffix(resources.DIRTY)
    if not repository.history.commit(commit):
        raise MlyardError(f"Stack {source.name} runs another commit: {repository.history.why_missing(commit)}")
    past = repository.at(commit)
    stack = None
    if past and source.name in past.stack_names:
        stack = former_ids.kept(api, engine.as_deployed(past.resolve(source.name)))
    if stack and name in stack.specs:
        objects = render.spec_objects(stack, name)
        live = [api.get(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace")) for obj in objects]
        if [each and applied(each) for each in live] == list(map(fingerprint, objects)):
            return commit, stack
    raise MlyardError(f"What {source.name} runs as {name} is not what commit {git.short(commit)} says. {again}")


def _digest(api: Api, stack: ResolvedStack, resolved: ResolvedSpec, role: Role) -> str | None:
    """Ask the pods, since a tag may have moved since they pulled it. With no pod, a built image is in the registry."""
    if digest := images.promoted_digest(resolved, role):
        return digest
    reference = images.of_role(stack, resolved, role)
    if "@" in reference:
        return reference.partition("@")[2]
    digests = {
        container["imageID"].partition("@")[2]
        for pod in api.list("Pod", stack.namespace, stack.labels | {resources.NAME: resolved.spec.name})
        if not resources.is_leaving(pod) and any(each["image"] == reference for each in pod["spec"]["containers"])
        for container in pod["status"].get("containerStatuses", [])
        if container["name"] == resources.MAIN_CONTAINER and "@" in container.get("imageID", "")
    }
    if len(digests) > 1:
        fault = f"The pods of {resolved.spec.name} run {len(digests)} images under one tag."
        raise MlyardError(f"{fault} Restart them first.")
    if digests or role.path not in resolved.builds:
        return next(iter(digests), None)
    with registries.reached(stack, registries.live_login(api, stack)) as (address, login):
        return crane.digest(f"{address}/{reference.rpartition('/')[2]}", login)
