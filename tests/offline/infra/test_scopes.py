"""Which specs an update sends through Pulumi, and when it must send them all."""

import json

import pytest

from mlyard import render
from mlyard.api import resources
from mlyard.content import package
from mlyard.impact import summaries
from mlyard.infra.engine import marks, plans, scopes
from mlyard.infra.engine.state import SUMMARY, State
from mlyard.infra.guards.change import Change
from support import mocked
from support.deployed import cluster
from support.files import app, document, experiment, job, pool, volume

SITE = "urn:pulumi:local::demo::mlyard:index:Site"
BUILT = {"build": "../../docker"}


@pytest.fixture
def stack(repo, monkeypatch):
    monkeypatch.chdir(repo.root)
    repo.write("docker/Dockerfile", "FROM python:3.11\n")
    repo.set_stack(cluster={"context": "c", "sharedStorageClass": "nfs"}, registry={"url": "a.io/ml"})
    repo.put(pool(), volume(), job(volumes={"/d": "data"}), experiment(), app("other", image=BUILT))
    repo.put(
        app(image=BUILT, ports={"http": 80}, volumes={"/d": "data"}), volume("theirs", size=None, existingClaim="x")
    )
    return Deployed(repo)


class Deployed:
    """Has the state that the whole program leaves, under the URNs that the program registers."""

    def __init__(self, repo):
        self.repo, self.api, resolved = repo, cluster(repo), repo.resolve()
        self.urns = self.declared()
        stored = {name: summaries.of_spec(resolved, name) for name in resolved.specs}
        outputs = {SUMMARY: json.dumps(stored | {"": summaries.of_settings(resolved)})}
        recorded = {urn: {"urn": urn, "type": ""} for urn in self.urns}
        recorded[f"{SITE}::site"]["outputs"] = outputs
        for (kind, namespace, name), obj in self.api.objects.items():
            [urn] = [
                each for each in self.urns if each.endswith(f":{kind}::{namespace + '/' if namespace else ''}{name}")
            ]
            recorded[urn] |= {"inputs": obj, "outputs": obj}
        self.state = State({"deployment": {"resources": json.loads(json.dumps(list(recorded.values())))}})

    def declared(self, scope=None):
        requests, _ = mocked.preview(self.repo.resolve(), scope=lambda: scope)
        return mocked.urns(requests, "urn:pulumi:local::demo::")

    def scope(self):
        resolved = self.repo.resolve()
        return scopes.choose(self.api, Change.read(self.api, resolved, render.objects(resolved), self.state))

    def targets(self):
        """Check the rules of a targeted update, and return the components that are targeted."""
        scope, whole = self.scope(), self.declared()
        targets, partial = set(scope.targets), self.declared(scope)
        assert targets - partial == self.urns - whole, "an omitted target is deleted"
        assert targets - self.urns == whole - self.urns, "a new resource is skipped unless it is a target"
        return sorted(
            urn.rpartition("index:")[2].partition(":")[0] + " " + urn.split("::")[3].partition(":")[0]
            for urn in targets
            if "kubernetes:" not in urn
        )


def test_with_no_change_there_is_no_target_and_such_a_plan_never_reaches_pulumi(stack):
    stack.repo.write("apps/web/README.md", "new")
    scope = stack.scope()
    assert scope.targets == []
    with pytest.raises(ValueError, match="would delete"):
        plans.Plan(stack.repo.resolve(), {}, "claim", scope).for_pulumi()


def test_an_edit_targets_its_spec_with_each_object_and_declares_the_pools(stack):
    stack.repo.put(app("other", image=BUILT, ports={"http": 80}))
    assert (stack.targets(), stack.scope().specs) == (["App other"], {"other", "t4"})
    assert len(stack.scope().targets) == 3


def test_what_a_target_uses_is_declared_and_not_targeted(stack):
    stack.repo.put(experiment(team="ml"))
    assert (stack.targets(), stack.scope().specs) == (["ServingExperiment tune"], {"tune", "web", "data", "t4"})


def test_all_that_depends_on_a_target_is_declared(stack):
    stack.repo.put(volume(size="2Gi"))
    assert stack.targets() == ["App web", "ServingExperiment tune", "TensorFlowJob train", "Volume data"]


def test_an_edit_that_changes_no_object_still_stores_its_summary(stack):
    stack.repo.put(volume("theirs", size=None, existingClaim="y"))
    assert stack.targets() == ["Volume theirs"]


def test_an_image_goes_only_with_its_last_user(stack):
    stack.repo.remove("other")
    assert stack.targets() == ["App other"]
    stack.repo.write("docker/Dockerfile", "FROM python:3.12\n")
    assert [each.split()[0] for each in stack.targets()] == ["App", "App", "Image", "Image", "ServingExperiment"]


def test_code_is_targeted_as_images_are(stack):
    stack.repo.put(job(code="."))
    assert stack.targets() == ["Code mlyard-code", "TensorFlowJob train"]


def test_a_server_whose_workload_goes_frees_capacity_in_the_partial_program_too(stack):
    stack.repo.remove("other")
    assert stack.scope().change.frees_capacity


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.repo.put(pool(per_node=4)),
        lambda it: it.repo.put(pool(), pool("a100", gpu={"model": "A100", "perNode": 1})),
        lambda it: it.repo.set_stack(prices={"gpus": {"t4": 1}}),
        lambda it: it.repo.set_stack(serviceAccounts={"trainer": {}}),
        lambda it: it.repo.put(job("other", "Job", program=None, command=["true"])),
        lambda it: it.repo.put(*(app(f"new-{number}", ports={"http": 80}) for number in range(101))),
        lambda it: it.api.delete(it.api.get("Deployment", "other-server", "mlyard-local")),
        lambda it: it.api.create(left_over(it.api.get("Deployment", "other-server", "mlyard-local"))),
        lambda it: it.api.create(cannot_pull("mlyard-system", {})),
    ],
    ids=["pool", "new pool", "price", "account", "kind", "many", "deleted", "leftover", "controller's image"],
)
def test_these_need_a_full_update(stack, change):
    change(stack)
    assert stack.scope() is None


def test_an_object_that_the_last_update_deleted_and_that_is_still_leaving_needs_no_update(stack):
    leaving = stack.api.create(left_over(stack.api.get("Deployment", "other-server", "mlyard-local")))
    stack.api.delete(leaving, propagationPolicy="Foreground")
    assert stack.scope().targets == []


def left_over(obj):
    return obj | {"metadata": obj["metadata"] | {"name": "left-over"}}


def cannot_pull(namespace, labels):
    container = {"image": "a.io/ml/docker:1", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    metadata = {"name": labels.get(resources.NAME, "pod"), "namespace": namespace, "labels": labels}
    return {"kind": "Pod", "metadata": metadata, "status": {"phase": "Pending", "containerStatuses": [container]}}


def test_a_spec_whose_pod_cannot_pull_goes_through_pulumi_and_a_submitted_job_does_not(stack):
    for name in ("other", "submitted"):
        labels = stack.repo.resolve().labels | {resources.NAME: name, resources.KIND: "App"}
        stack.api.create(cannot_pull("mlyard-local", labels))
    assert stack.targets() == ["App other"]


def saved(time):
    return State({"deployment": {"manifest": {"time": time}}})


def test_the_mark_changes_with_the_state_the_settings_the_add_ons_and_mlyard_but_not_with_a_spec(repo, monkeypatch):
    def mark(time="1"):
        return marks.of(repo.resolve(), saved(time))

    found = [mark(), mark("2")]
    repo.put(app())
    repo.set_stack(overrides={"web": {"team": "ml"}})
    assert mark() == found[0]
    repo.set_stack(secrets={"token": {"secure": "v1:x"}})
    found.append(mark())
    server = {"runtime": "vllm", "model": "s3://models/chat", "replicas": {"min": 0, "max": 2}}
    repo.put(pool(), document("ModelServer", "chat", gpus=1, **server))
    found.append(mark())
    monkeypatch.setattr(package, "digest", lambda: "another version")
    assert len({*found, mark()}) == 5


def test_a_new_pin_for_the_controller_makes_another_version_of_mlyard_and_caches_or_examples_do_not(
    tmp_path, monkeypatch
):
    def digest_after_writing(path):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(path)
        # The function itself, since its result is cached.
        return package.digest.__wrapped__()

    monkeypatch.setattr(package, "FOLDER", tmp_path)
    first = digest_after_writing("controller/main.py")
    for path in ("controller/__pycache__/main.pyc", "controller/.main.py.swp", "examples/apps/mnist/train.py"):
        assert digest_after_writing(path) == first
    assert digest_after_writing("controller/requirements.txt") != first


def test_a_note_is_not_written_over_the_claim_of_another_update(repo):
    api, stack = cluster(repo), repo.resolve()
    assert marks.note_if(api, stack, None, {marks.MARK: "theirs"})
    assert not marks.note_if(api, stack, None, {marks.MARK: "ours"})
    assert marks.read(api, stack) == "theirs"


@pytest.mark.parametrize(
    "change",
    [
        lambda repo, _: repo.write("__main__.py", "from mlyard.infra import program\nprogram.run()\nprint()\n"),
        lambda repo, _: repo.write("Pulumi.yaml", "name: demo\nruntime: python\nmain: other\nstackConfigDir: stacks\n"),
        lambda repo, _: repo.write("Pulumi.yaml", "name: demo\noptions: {refresh: always}\nstackConfigDir: stacks\n"),
        lambda repo, _: repo.write(
            "Pulumi.yaml", "name: demo\nruntime: {options: {virtualenv: v}}\nstackConfigDir: stacks"
        ),
        lambda repo, _: repo.set_stack(
            images={"builder": "pulumi"}, registry={"url": "a.io"}, cluster={"context": "c"}
        ),
        lambda _, monkeypatch: monkeypatch.setenv("PULUMI_OPTION_TARGET_DEPENDENTS", "true"),
    ],
)
def test_a_program_or_options_of_the_users_own_get_no_plan(repo, monkeypatch, change):
    repo.write("__main__.py", "from mlyard.infra import program\n\nprogram.run()\n")
    assert plans.is_possible(repo.resolve())
    change(repo, monkeypatch)
    assert not plans.is_possible(repo.resolve())
