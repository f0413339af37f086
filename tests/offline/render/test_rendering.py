import json

import pytest

from mlyard import render
from mlyard.render import definitions, structural_schemas
from mlyard.repo import Repository
from support import CHECKOUT
from support.files import app, job, pool, volume

REAL = {
    "cluster": {"context": "c", "runtimeClass": "nvidia", "sharedStorageClass": "nfs"},
    "registry": {"url": "a.io/ml"},
}


def server_pod(repo):
    return repo.rendered("Deployment", "web-server")["spec"]["template"]["spec"]


def worker_job(repo):
    return repo.rendered("Submission", "train")["spec"]["template"]["replicatedJobs"][0]["template"]["spec"]


@pytest.mark.parametrize("name", ["local", "staging", "production"])
def test_each_example_stack_renders_objects_that_carry_their_owner(name):
    stack = Repository(CHECKOUT).resolve(name)
    labels = [obj["metadata"]["labels"] for obj in render.objects(stack)]
    assert not stack.warnings
    assert {each["mlyard.dev/stack"] for each in labels} == {name}
    assert {each["mlyard.dev/name"] for each in labels} >= {"mnist", "embedder", "datasets", "t4"}


def test_a_gpu_pod_gets_its_placement_runtime_and_shared_memory_from_the_pool(repo):
    repo.put(pool(), app(gpus=2, cpu=1))
    repo.set_stack(**REAL)
    pod = server_pod(repo)
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "1"},
        "limits": {"cpu": "1", "nvidia.com/gpu": "2"},
    }
    assert (pod["nodeSelector"], pod["runtimeClassName"]) == ({"mlyard.dev/pool": "t4"}, "nvidia")
    assert pod["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "/dev/shm"
    assert repo.rendered("Deployment", "web-server")["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0


def test_on_a_cluster_without_gpus_pools_and_requests_fall_away(repo):
    repo.put(pool(), volume(), app(gpus=1, pool="t4"))
    repo.set_stack(cluster={"context": "kind", "gpus": "none", "singleNode": True}, images={"builder": "docker"})
    assert render.spec_objects(repo.resolve(), "t4") == []
    assert "nvidia.com" not in json.dumps(server_pod(repo))
    assert server_pod(repo)["containers"][0]["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    claim = repo.rendered("PersistentVolumeClaim", "data")["spec"]
    assert claim == {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def test_only_the_sandbox_gets_the_simulated_plugin(repo):
    repo.put(pool())
    repo.set_stack("real", **REAL)
    local, real = (
        repo.rendered("DaemonSet", "mlyard-pool-t4", n)["spec"]["template"]["spec"] for n in ("local", "real")
    )
    assert local["containers"][0]["name"] == "simulated-device-plugin"
    assert (real["containers"][0]["image"], real["runtimeClassName"]) == (
        "nvcr.io/nvidia/k8s-device-plugin:v0.20.0",
        "nvidia",
    )
    assert real["tolerations"] == [{"operator": "Exists"}]


def test_version_description_and_team_stay_out_of_pod_templates(repo):
    def bodies():
        return [obj.get("spec") for obj in render.objects(repo.resolve())]

    repo.put(app(), job(), pool())
    before = bodies()
    repo.put(*(each | {"version": "2", "description": "d", "team": "t"} for each in (app(), job(), pool())))
    assert bodies() == before
    assert repo.rendered("Submission", "train")["metadata"]["annotations"]["mlyard.dev/version"] == "2"


def test_a_job_is_inert_and_does_not_grow_with_its_workers(repo):
    sizes = []
    for replicas in (100, 999):
        repo.put(job(workers={"replicas": replicas}))
        submission, fence = render.spec_objects(repo.resolve(), "train")
        sizes.append(len(json.dumps([submission, fence])))
    assert submission["kind"] == "Submission"
    assert sizes[0] == sizes[1]
    assert "ttlSecondsAfterFinished" not in json.dumps(submission)


def test_workers_restart_as_a_group_and_take_no_sidecar(repo):
    repo.put(job())
    workers = worker_job(repo)
    assert (workers["backoffLimit"], workers["template"]["spec"]["restartPolicy"]) == (0, "Never")
    assert workers["template"]["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


@pytest.mark.parametrize(
    ("fields", "home"), [({}, "/a"), ({"runVolume": "models"}, "/z"), ({"volumes": {}}, "/mlyard/scratch")]
)
def test_the_run_folder_is_on_the_first_or_the_named_volume(repo, fields, home):
    repo.put(volume(), volume("models"), job(**{"volumes": {"/z": "models", "/a/": "data"}} | fields))
    env = {each["name"]: each.get("value") for each in worker_job(repo)["template"]["spec"]["containers"][0]["env"]}
    assert env["MLYARD_RUN_DIR"] == f"{home}/runs/train/{env['MLYARD_RUN_ID']}"


def test_secrets_are_rendered_by_reference_only(repo):
    repo.put(app(env={"A": {"secret": "held"}}, secretFiles={"/k": "theirs"}, serviceAccount="me"))
    repo.set_stack(
        secrets={"held": {"secure": "v1:ciphertext"}, "theirs": {"existing": "vault", "key": "pem"}},
        serviceAccounts={"me": {"existing": "robot"}},
    )
    objects, pod = render.objects(repo.resolve()), server_pod(repo)
    assert "ciphertext" not in json.dumps(objects)
    assert repo.rendered("Secret", "held").keys() == {"apiVersion", "kind", "metadata", "type"}
    assert pod["containers"][0]["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "held", "key": "value"}}
    assert pod["volumes"][0]["secret"] == {"secretName": "vault", "items": [{"key": "pem", "path": "value"}]}
    assert pod["serviceAccountName"] == "robot"


def test_a_pod_patch_merges_by_name_and_gets_yaml_types(repo):
    repo.put(pool())
    repo.write(
        "apps/web.yaml",
        """
        {apiVersion: mlyard/v1, kind: App, name: web, services: {server: {image: a, gpus: 1, podPatch: {spec: {
          hostIPC: true, enableServiceLinks: null, tolerations: [{key: spot}],
          volumes: [{name: v, secret: {defaultMode: 0400}}],
          containers: [{name: main, securityContext: {runAsUser: 1000}, env: [{name: N, value: "1"}]}]}}}}}
        """,
    )
    pod = server_pod(repo)
    [main] = pod["containers"]
    assert (main["securityContext"], main["env"][1:]) == ({"runAsUser": 1000}, [{"name": "N", "value": "1"}])
    assert [each["key"] for each in pod["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert (pod["hostIPC"], pod["volumes"][1]["secret"]["defaultMode"]) == (True, 256)
    assert "enableServiceLinks" not in pod


@pytest.mark.parametrize(
    ("registry", "kinds", "pulls_with_secret"),
    [
        ({"url": "a.io/ml"}, set(), False),
        ({"url": "a.io/ml", "username": "u", "password": {"secret": "p"}}, {"Secret"}, True),
        ({"host": "a.io"}, {"Secret", "ConfigMap", "PersistentVolumeClaim", "Deployment", "Service", "Ingress"}, True),
    ],
)
def test_each_sort_of_registry_has_only_what_it_needs(repo, registry, kinds, pulls_with_secret):
    repo.write("apps/web/docker/Dockerfile", "FROM scratch")
    repo.put(app(image={"build": "docker"}))
    repo.set_stack(registry=registry, secrets={"p": {"secure": "v1:x"}})
    assert {obj["kind"] for obj in render.registry.objects(repo.resolve())} == kinds
    assert server_pod(repo)["containers"][0]["image"].startswith("a.io/")
    assert ("imagePullSecrets" in server_pod(repo)) == pulls_with_secret


def test_the_controller_has_no_wildcard_and_can_read_only_its_own_secret(repo):
    rules = repo.rendered("ClusterRole", "mlyard-controller")["rules"]
    assert "*" not in json.dumps(rules)
    assert [rule["resourceNames"] for rule in rules if "secrets" in rule["resources"]] == [["mlyard-notify"]]


def test_the_schemas_of_the_custom_resources_are_current():
    assert definitions.SCHEMAS.read_text() == structural_schemas.as_json(), "run `make docs`"
