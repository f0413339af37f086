import json
import shutil
import urllib.error
import urllib.request

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlyard import render
from mlyard.repo import Repository, repository
from mlyard.repo.reading import spec_files, zapp_endpoint
from mlyard.repo.scaffolding import catalog
from mlyard.text import as_yaml
from support import zapps
from support.breaking import read_with_one_part_broken
from support.files import pool, zapp, zoe_service

PORT = {"name": "The page", "port_number": 8888, "protocol": "tcp", "url_template": "http://{ip_port}{proxy_path}"}
NAMES = "{dns_name#self} {dns_name#Worker2} {user_name} {execution_name} {deployment_name} {{x}} $$"
RICH = zapp(
    zoe_service(
        command="sh -c 'echo \"a b\" $HOME'",
        environment=[["NAMES", NAMES], ["NVIDIA_VISIBLE_DEVICES", "0,2"], ["FACE", "😀"]],
        ports=[PORT | {"proxy": True}, PORT | {"port_number": 53, "protocol": "udp"}],
        volumes=[{"name": "scratch", "path": "/nfs/a", "read_only": True}],
        resources={"memory": {"min": 2**30, "max": 2**31}, "cores": {"min": None, "max": 2}, "shm": 2**28},
        labels=["gpu", "labs"],
        work_dir="/mnt/workspace",
    ),
    zoe_service("Worker", monitor=False, total_count=3.0, startup_order=1),
)
OLD = {"name": "My app", "version": 2, "will_end": True, "priority": 1, "requires_binary": False}
OLD["services"] = [
    zoe_service(docker_image="a", command="x {dns_name#self}", required_resources={"memory": -1}, total_count="2")
]


def put(repo, content, name="app.json"):
    return repo.write(f"apps/theirs/{name}", json.dumps(content, indent="\t").encode())


@pytest.fixture(autouse=True)
def _surroundings(repo):
    repo.put(pool(per_node=4), pool("small"))
    repo.set_stack(hostPaths=["/nfs", "/tmp", "/mnt"])


def test_every_part_of_a_zapp_has_its_meaning(repo):
    put(repo, RICH)
    pod = repo.rendered("Deployment", "theirs-main0")["spec"]["template"]["spec"]
    [main] = pod["containers"]
    env = {each["name"]: each["value"] for each in main["env"]}
    assert (env["NAMES"], env["SERVICE_NAME"], env["FACE"]) == (
        "main0 worker2 zoe theirs local {x} $$$$",
        "main0",
        "😀",
    )
    assert (env["EXECUTION_ID"].isdecimal(), "NVIDIA_VISIBLE_DEVICES" in env) == (True, False)
    assert ("command" in main, main["args"], main["workingDir"]) == (
        False,
        ["sh", "-c", 'echo "a b" $$HOME'],
        "/mnt/workspace",
    )
    limits = {"cpu": "2", "memory": "2Gi", "nvidia.com/gpu": "2"}
    assert main["resources"] == {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": limits}
    mounts = {each["mountPath"]: each.get("readOnly") for each in main["volumeMounts"]}
    assert mounts == {"/mnt/scratch": True, "/mnt/workspace": None, "/dev/shm": None}
    assert {"medium": "Memory", "sizeLimit": "256Mi"} in [each.get("emptyDir") for each in pod["volumes"]]
    assert (pod["nodeSelector"]["zoe.mlyard.dev/labs"], pod["hostname"], "readinessProbe" in main) == (
        "true",
        "main0",
        False,
    )
    assert repo.rendered("Service", "theirs")["spec"]["clusterIP"] == "None"
    assert [each.get("protocol") for each in repo.rendered("Service", "theirs-main")["spec"]["ports"]] == [None, "UDP"]
    elastic = [
        "mlyard.dev/elastic" in repo.rendered("Deployment", f"theirs-worker{n}")["metadata"]["labels"] for n in range(3)
    ]
    assert (elastic, repo.rendered("PersistentVolumeClaim", "workspace")["kind"]) == (
        [False, True, True],
        "PersistentVolumeClaim",
    )


def test_version_2_is_converted_and_a_batch_is_told_by_its_monitor(repo):
    put(repo, OLD)
    app = repo.resolve().specs["my-app"].spec
    assert (app.ends_with, app.services["main"].args, app.services["main"].memory) == (
        ("main",),
        ("x", "$(MLYARD_INSTANCE)"),
        None,
    )
    for fields, ends in (({"command": "x"}, True), ({"command": "x", "ports": [PORT]}, False), ({}, False)):
        put(repo, zapp(zoe_service(**fields)))
        assert repo.resolve().specs["theirs"].spec.ends is ends


def test_host_paths_need_the_stacks_consent(repo):
    put(repo, RICH)
    repo.set_stack(hostPaths=["/nfs/ab", "/n"])
    [error] = repo.errors()
    assert "/nfs/a is a path of the nodes; add it to mlyard:hostPaths" in error


@pytest.mark.parametrize(
    ("services", "line", "said"),
    [
        ([zoe_service(essential_count=2)], "essential_count", "above the total_count"),
        ([zoe_service(), zoe_service("Main")], "Main", "also named main"),
        ([zoe_service(total_count=11), zoe_service("main1")], "{", "two instances would be named main10"),
        (
            [zoe_service(resources={"memory": {"min": 2**30, "max": 2**29}, "cores": {"min": 1, "max": 1}})],
            "memory",
            "above max",
        ),
        ([zoe_service(environment=[["A", "{dns_name#main1}"]])], "[", "did you mean {dns_name#main0}"),
        ([zoe_service(environment=[["A", "${HOME}"]])], "[", "braces that are text"),
        ([zoe_service(environment=[["A", "}"]])], "[", "no partner"),
        ([zoe_service(environment=[["A"]])], "[", "is required"),
        ([zoe_service(environment=[["A B", ""]])], "A B", "a variable's name"),
        ([zoe_service(volumes=[{"name": "data", "path": "/nfs"}])], "{", "read_only: is required"),
        ([zoe_service(volumes=[{"name": "../etc", "path": "/nfs", "read_only": True}])], "etc", "a volume's name"),
        ([zoe_service(ports=[PORT | {"url_template": "http://host/"}])], "url_template", "leads nowhere"),
        ([zoe_service(command="echo 'a")], "command", "check its quotes"),
        ([zoe_service(monitor=False)], "services", "none is a monitor"),
        ([zoe_service(total_count="1")], "total_count", "integer"),
        ([zoe_service(load_balancer=True)], "load_balancer", "not in Zoe's format"),
    ],
)
def test_what_zoes_validator_let_through_is_reported_at_its_line(repo, services, line, said):
    lines = put(repo, zapp(*services)).read_text().splitlines()
    [error] = [each for each in repo.problems() if each.severity == "error"]
    assert (line in lines[error.line - 1], said in str(error)) == (True, True), error


@given(st.data())
def test_no_shape_of_any_part_gives_a_traceback(data):
    read_with_one_part_broken(data, data.draw(st.sampled_from([RICH, OLD])))


@pytest.mark.parametrize("name", zapps.STATUS)
def test_zoes_own_files_are_accepted_or_refused(name):
    problems = repository.standalone_problems(spec_files.read_files([zapps.FOLDER / name]))
    errors = [each for each in problems if each.severity == "error"]
    assert bool(errors) != (name in zapps.ACCEPTED), errors
    if name.startswith(("v0", "v1")):
        assert [each.field for each in errors] == ["version"]


@pytest.mark.parametrize(
    "source", [RICH, OLD, *zapps.ACCEPTED], ids=lambda each: each if isinstance(each, str) else each["name"]
)
def test_import_renders_to_the_same_objects(repo, source):
    file = zapps.put(repo, source) if isinstance(source, str) else put(repo, source)
    before = render.objects(repo.resolve())
    models, _ = repository.standalone(spec_files.read_files([file]))
    shutil.rmtree(file.parent)
    repo.write("apps/theirs/app.yaml", as_yaml(each.as_written() for each in models).encode())
    assert render.objects(repo.resolve()) == before


def shop(repo):
    def parameter(kind, name, default, **more):
        return {
            "kind": kind,
            "name": name,
            "readable_name": "It",
            "description": "Is",
            "type": "string",
            "default": default,
        } | more

    parameters = [
        parameter("environment", "FACE", None),
        parameter("environment", "ABSENT", "x"),
        parameter("command", "main", "./run.py"),
        parameter("service_count", "Worker", 4, type="int", min=1, max=8, step=1),
    ]
    offer = {
        "category": "Labs",
        "name": "Big lab",
        "description": "app.json",
        "readable_descr": "lab.md",
        "parameters": [],
    }
    put(repo, RICH)
    put(
        repo, {"version": 1, "zapps": [offer, offer | {"name": "Batch lab", "parameters": parameters}]}, "manifest.json"
    )
    repo.write("apps/theirs/lab.md", "# The lab")


def test_a_shop_gives_its_names_texts_and_parameters(repo, mlyard):
    shop(repo)
    listed = {each.name: each for each in catalog.listings(Repository(repo.root))}
    assert (listed["big-lab"].description, listed["big-lab"].readme, len(listed)) == (
        "Big lab",
        "apps/theirs/lab.md",
        2,
    )
    assert "batch-lab.Worker" in (shown := mlyard("catalog", "batch-lab", cwd=repo.root).stdout)
    assert "# The lab" in shown
    repo.set_stack(options={"batch-lab": {"Worker": 5}})
    app = repo.resolve().specs["batch-lab"].spec
    main, worker = app.services.values()
    assert (app.ends, main.args, main.env["FACE"], "ABSENT" in main.env) == (True, ("./run.py",), "😀", False)
    assert (worker.replicas, worker.essential) == (5, None)
    repo.set_stack(options={"batch-lab": {"Worker": 9, "FASE": 1}})
    assert [each.rpartition(": ")[2] for each in repo.errors()] == [
        "must be a whole number from 1 to 8",
        "there is no such option; did you mean 'FACE'?",
    ]


def test_a_new_app_starts_from_a_shops_entry(repo, mlyard):
    shop(repo)
    mlyard("new", "mine", "--from", "big-lab", cwd=repo.root)
    assert sorted(each.name for each in (repo.root / "apps/mine").iterdir()) == ["app.yaml", "lab.md"]
    assert yaml.safe_load((repo.root / "apps/mine/app.yaml").read_text())["name"] in repo.resolve().specs


def test_the_endpoint_answers_both_shapes_as_zoe_did():
    def post(body):
        try:
            with urllib.request.urlopen(url, body if isinstance(body, bytes) else json.dumps(body).encode()) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    with zapp_endpoint.serving(0) as url:
        assert post(RICH) == post({"application": RICH}) == (200, '{"validation": "ok"}')
        code, text = post(bad := zapp(zoe_service(monitor=False)))
        assert (code, text.startswith("Invalid application description: services: none")) == (400, True)
        assert post({"application": bad}) == (400, json.dumps({"message": text}))
        assert [post(each)[0] for each in (b"{", b"[" * 10**5, [], {"application": 1}, {})] == [400] * 5
        assert post(json.dumps(RICH).encode() + b" " * 2**20)[0] == 413
