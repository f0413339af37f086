"""Jobs as they are written and rendered."""

import json
import re

import pytest
import yaml

from mlyard import render
from mlyard.controller.decisions import launching
from mlyard.repo import Repository, submitted
from support.files import document, job, pool, volume

PS = {"workers": {"replicas": 2}, "parameterServers": {}}
DATA = {"volumes": {"/data": "data"}}


def roles(repo, name="train"):
    template = repo.rendered("Submission", name)["spec"]["template"]
    return {each["name"]: each["template"]["spec"] for each in template["replicatedJobs"]}


def as_started(repo, role, index=0, name="train"):
    """Return a task's variables and command line, expanded as the kubelet does."""
    wanted = repo.rendered("Submission", name)["spec"]
    store = launching.addresses("RUN", wanted["template"])
    main, env = roles(repo, name)[role]["template"]["spec"]["containers"][0], {}

    def expanded(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)

    for each in main["env"]:
        key = each.get("valueFrom", {}).get("configMapKeyRef", {}).get("key")
        env[each["name"]] = expanded(each["value"]) if "value" in each else store.get(key, str(index))
    return env, [expanded(each) for each in main.get("command", []) + main.get("args", [])]


def test_with_parameter_servers_only_the_chief_runs_the_program_and_its_end_is_the_jobs(repo):
    repo.put(job(**PS, args=["--fast"]))
    assert [as_started(repo, role)[1][2:] for role in ("chief", "ps", "worker")] == [["./train.py", "--fast"], [], []]
    env = as_started(repo, "worker", 1)[0]
    config = json.loads(env["TF_CONFIG"])
    assert {role: len(hosts) for role, hosts in config["cluster"].items()} == {"chief": 1, "ps": 1, "worker": 2}
    assert (config["task"], env["GRPC_FAIL_FAST"]) == ({"type": "worker", "index": 1}, "use_caller")
    assert repo.rendered("Submission", "train")["spec"]["template"]["successPolicy"]["targetReplicatedJobs"] == [
        "chief"
    ]
    assert {name: each["backoffLimit"] for name, each in roles(repo).items()} == {"worker": 3, "ps": 0, "chief": 0}


def test_an_evaluator_is_in_nobodys_cluster_and_has_its_own_program_and_resources(repo):
    repo.write("apps/train/evaluate.py", "")
    repo.put(job(evaluator={"program": "evaluate.py", "memory": "1Gi"}))
    env, command = as_started(repo, "evaluator")
    assert (json.loads(env["TF_CONFIG"])["cluster"].keys(), command[-1]) == ({"worker"}, "./evaluate.py")
    assert ["resources" in each["template"]["spec"]["containers"][0] for each in roles(repo).values()] == [False, True]


def test_an_older_program_is_run_by_every_task_and_told_its_role_and_peers(repo):
    flags = ["--job_name=$(MLYARD_ROLE)", "--task_index=$(MLYARD_INDEX)", "--ps_hosts=$(MLYARD_PS_HOSTS)"]
    repo.put(job(**PS, args=[*flags, "$(MLYARD_WORKER_HOSTS)"]))
    assert roles(repo).keys() == {"worker", "ps"}
    assert as_started(repo, "worker", 1)[1][3:] == [
        *("--job_name=worker", "--task_index=1", "--ps_hosts=RUN-ps-0-0.RUN:2222"),
        "RUN-worker-0-0.RUN:2222,RUN-worker-0-1.RUN:2222",
    ]


def test_pytorch_workers_get_their_rank_and_one_process_for_each_gpu(repo):
    repo.put(pool(per_node=4), job(kind="Job", framework="pytorch", workers={"replicas": 2, "gpus": 2}))
    env, command = as_started(repo, "worker", 1)
    assert [env[key] for key in ("RANK", "WORLD_SIZE", "PET_NODE_RANK", "PET_NPROC_PER_NODE")] == ["1", "2", "1", "2"]
    assert ("-worker-0-0." in env["MASTER_ADDR"], "TF_CONFIG" in env) == (True, False)
    assert command[2:] == ["-m", "torch.distributed.run", "./train.py"]


@pytest.mark.parametrize(
    ("fields", "command", "files"),
    [
        ({"program": "src"}, "./src/main.py", {"src/main.py", "src/table.csv"}),
        ({"program": "/opt/train.py"}, "/opt/train.py", set()),
        ({"program": "run.sh"}, "./run.sh", {"run.sh"}),
        ({"program": None, "command": ["julia"]}, "julia", set()),
    ],
)
def test_a_program_is_a_file_a_folder_a_path_in_the_image_or_a_command(repo, fields, command, files):
    for name in ("src/main.py", "src/table.csv", "run.sh"):
        repo.write(f"apps/train/{name}", b"#!/bin/sh\r\n")
    repo.put(job(kind="Job", **fields))
    shipped = repo.resolve().specs["train"].files
    assert (as_started(repo, "worker")[1][-1], shipped.keys()) == (command, files)
    assert b"\r" not in shipped.get("run.sh", b"")


def test_a_follower_is_handed_the_earlier_folder_and_reruns_with_it(repo):
    repo.put(volume(), job(**DATA), document("Job", "report", image="a", after="train"))
    first = repo.resolve().specs["train"].run_id
    assert as_started(repo, "worker", name="report")[0]["MLYARD_AFTER_DIR"] == f"/mlyard/after/train/runs/train/{first}"
    repo.commit()
    repo.put(job(**DATA, deadline="1h", schedule="@daily", tensorboard=True))
    assert repo.effects() == {"train": "updates"}
    repo.write("apps/train/train.py", "print(2)")
    assert {each.name: (str(each.effect), each.causes[-1]) for each in repo.diff().changes} == {
        "train": ("reruns", "train.py changed"),
        "report": ("reruns", "run of train changed"),
    }


def test_only_the_jobs_own_tasks_may_reach_its_ports(repo):
    repo.put(volume(), job(**DATA, tensorboard=True))
    policy = repo.rendered("NetworkPolicy", "train")["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    wanted = {*policy["podSelector"]["matchLabels"], policy["podSelector"]["matchExpressions"][0]["key"]}
    task, board = roles(repo)["worker"], repo.rendered("Deployment", "train-tensorboard")["spec"]
    assert [wanted <= each["template"]["metadata"]["labels"].keys() for each in (task, board)] == [True, False]


def test_volumes_come_from_nfs_or_a_claim_and_may_be_read_only(repo):
    export = {"server": "nas", "path": "/ml"}
    repo.put(volume("nas", size=None, nfs=export), volume("old", size=None, existingClaim="theirs"))
    repo.put(job(volumes={"/a": {"volume": "nas", "readOnly": True}, "/b": "old", "/c": {"claim": "theirs"}}))
    pod = roles(repo)["worker"]["template"]["spec"]
    assert pod["volumes"][:2] == [
        {"name": "nas", "nfs": export},
        {"name": "old", "persistentVolumeClaim": {"claimName": "theirs"}},
    ]
    mounts = [(each["name"], each.get("readOnly")) for each in pod["containers"][0]["volumeMounts"][:3]]
    assert mounts == [("nas", True), ("old", None), ("old", None)]
    assert as_started(repo, "worker")[0]["MLYARD_RUN_DIR"].startswith("/b/")
    assert "PersistentVolumeClaim" not in [obj["kind"] for obj in render.spec_objects(repo.resolve(), "old")]


@pytest.mark.parametrize(
    ("fields", "field", "fix"),
    [
        ({"program": None}, "program", "is required"),
        ({"program": "trian.py"}, "program", "did you mean 'train.py'"),
        ({"program": "big.py"}, "program", "in the image"),
        ({"command": ["sh"]}, "program", "keep one"),
        ({"chief": {"replicas": 2}}, "chief.replicas", "one chief"),
        ({"workers": {"env": {"TF_CONFIG": "{}"}}}, "workers.env", "remove it"),
        ({"schedule": "0 3 * *"}, "schedule.cron", "4 fields"),
        ({"schedule": "0 25 * * *"}, "schedule.cron", "bad hour"),
        ({"schedule": "0 0 30 2 *"}, "schedule.cron", "not a cron line"),
        ({"schedule": {"cron": "@daily", "timeZone": "../Berlin"}}, "schedule.timeZone", "Europe/Berlin"),
        ({"deadline": 3600}, "deadline", "such as 90s"),
        ({"after": ["train"]}, "after", "train after train"),
        ({"after": ["trian"]}, "after[0]", "did you mean 'train'"),
        ({"after": ["data"]}, "after[0]", "no job named 'data'"),
        ({"tensorboard": True}, "tensorboard", "need a volume"),
        ({"workers": {"gpus": 1, "pool": "t4"}, "chief": {"gpus": 1, "pool": "l4"}}, "chief.pool", "one pool"),
        ({"workers": {"gpus": 2, "pool": "t4"}, "chief": {"gpus": 1, "pool": "t4"}}, "chief.gpus", "needs 3 GPUs"),
    ],
)
def test_a_fault_in_a_job_is_named_with_its_fix(repo, fields, field, fix):
    repo.write("apps/train/big.py", "#" * 800_000)
    repo.put(volume(), pool(), pool("l4"), job(**fields))
    [error] = repo.errors()
    assert (f": {field}: " in error, fix in error) == (True, True), error


def test_a_longer_cycle_is_spelled_out(repo):
    repo.put(*(document("Job", name, image="a", after=[other]) for name, other in ("ab", "bc", "ca")))
    [error] = repo.errors()
    assert re.search("a after b after c|b after c after a|c after a after b", error)


def test_a_submitted_program_takes_its_surroundings_from_the_job_beside_it(repo):
    repo.write("apps/train/docker/Dockerfile", "FROM scratch")
    repo.put(volume(), pool(), pool("l4"), job(**DATA, image={"build": "docker"}, args=[1], workers={"pool": "l4"}))
    repository, program = Repository(repo.root), repo.write("apps/train/other.py", "")
    entry = submitted.with_own_name(
        submitted.entry_for(repository, "local", str(program), None, {"workers": {"gpus": 1}})
    )
    specs = submitted.resolve(repository, "local", entry).specs
    made = specs[entry.name]
    assert (made.spec.args, made.spec.volumes, made.spec.workers.pool) == ((), DATA["volumes"], "l4")
    assert (made.builds, list(made.files)) == (specs["train"].builds, ["other.py"])


def test_save_writes_a_spec_with_its_files_and_overwrites_nothing(repo, mlyard, tmp_path):
    (tmp_path / "My Model.py").write_text("import helper")
    (tmp_path / "helper.py").write_text("")
    command = ["submit", tmp_path / "My Model.py", "--workers=4", "--ps=1", "--save", "--", "--rate", "1.10"]
    mlyard(*command, cwd=repo.root)
    saved = repo.resolve().specs["my-model"]
    assert (saved.spec.args, saved.spec.parameter_servers.replicas) == (("--rate", "1.10"), 1)
    assert list(saved.files) == ["My Model.py", "helper.py"]
    assert "also the name" in mlyard(*command, cwd=repo.root, code=1).stderr
    assert "no file or folder" in mlyard("submit", "nothing.py", cwd=repo.root, code=1).stderr


def test_resize_only_grows(repo, mlyard):
    repo.put(volume())
    assert "cannot shrink" in mlyard("resize", "data", "20", cwd=repo.root, code=1).stderr
    mlyard("resize", "data", "20Gi", cwd=repo.root)
    assert yaml.safe_load((repo.root / "apps/data/app.yaml").read_text())["size"] == "20Gi"
