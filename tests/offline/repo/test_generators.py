import json

import pytest

from support.files import app, job, zapp, zoe_service

SWEEP = """
from mlyard import generator, spec
for number, rate in enumerate(generator.option("rates", [0.1, 0.01], "Learning rates")):
    generator.add(
        spec.Job(name=f"{generator.name()}-{number}", image="python:3", command=["train", rate])
    )
"""
IMAGE = "{DOCKER_REGISTRY}/{REPOSITORY}/worker:{VERSION}"
ZOES = f"""
import json, os, sys, urllib.request
sys.path.append("../..")
import frameworks.names, neighbour
app = {zapp()!r}
app["services"][0]["image"] = "{IMAGE}".format_map(os.environ)
app["services"][0]["environment"] = [[frameworks.names.NAME, os.environ["VERSION"] + neighbour.END]]
urllib.request.urlopen(os.environ["VALIDATION_URL"], json.dumps({{"application": app}}).encode())
"""


def test_a_sweep_takes_each_stacks_options_and_its_copy_follows_the_new_name(repo, mlyard):
    repo.write("apps/sweep/app.py", SWEEP)
    repo.set_stack("big", cluster={"sandbox": True}, options={"sweep": {"rates": [1, 2, 3]}})
    assert [each.spec.command[1] for each in repo.resolve().specs.values()] == ["0.1", "0.01"]
    assert [each.spec.command[1] for each in repo.resolve("big").specs.values()] == ["1.0", "2.0", "3.0"]
    [option] = json.loads(mlyard("catalog", "--format=json", cwd=repo.root).stdout)["apps"][0]["options"]
    assert option == {"name": "rates", "key": "sweep", "default": [0.1, 0.01], "description": "Learning rates"}
    assert "generates sweep-0" in mlyard("set", "sweep-0", "rerun=1", cwd=repo.root, code=1).stderr
    mlyard("new", "other", "--from", "sweep-0", cwd=repo.root)
    assert "other-1" in repo.resolve().specs
    repo.set_stack(options={"sweep": {"rates": ["fast"]}, "swep": {}})
    assert [("must be a valid number" in each, "did you mean 'sweep'" in each) for each in repo.errors()] == [
        (True, False),
        (False, True),
    ]


def test_each_bad_generator_is_reported_at_its_line_and_none_reads_as_removed(repo, mlyard, monkeypatch):
    monkeypatch.setenv("MLYARD_GENERATOR_SECONDS", "3")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    volume = (
        "from mlyard import generator, spec\nimport datetime, os\ngenerator.add(spec.Volume(name=generator.name(), {}))"
    )
    cases = {
        "crash/gen_a.py": ("print('so far')\n1 / 0", "2: error: ZeroDivisionError: division by zero\n  | so far"),
        "syntax/app.py": ("\n\nx = (", "3: error: SyntaxError"),
        "hang/gen_a.py": (
            "print('waiting')\nwhile True: __import__('time').sleep(1)",
            "has not ended after 3 s\n  | waiting",
        ),
        "input/gen_a.py": ("import sys; sys.stdin.read()", "cannot read standard input"),
        "noise/gen_a.py": (f"print('Making it'); print({json.dumps(zapp())!r})", "not JSON at line 1 ('Making it')"),
        "flood/gen_a.py": ("while True: print('x' * 9999)", "writes more than 8 MiB"),
        "exit/gen_a.py": ("import os; os._exit(0)", "has ended its process midway"),
        "quiet/gen_a.py": ("", "prints no ZApp"),
        "empty/app.py": ("", "adds no spec"),
        "model/app.py": (volume.format("size='1 gig'"), "3: error: size: '1 gig'"),
        "secret/app.py": (volume.format("size=os.environ['AWS_SECRET_ACCESS_KEY']"), "3: error: KeyError"),
        "today/app.py": (volume.format("size='1Gi', team=str(datetime.date.today())"), "3: error: team: this differs"),
        "set/app.py": (volume.format("size='1Gi', team=str(set('abcdefgh'))"), "team: this differs"),
        "pool/app.py": (SWEEP.replace("command", "cuda='x', command"), "5: error: cuda"),
    }
    repo.commit()
    for file, (source, _) in cases.items():
        repo.write(f"apps/{file}", source.encode())
    repo.put(app(replica=2))
    errors = {each.partition(":")[0]: each for each in repo.errors()}
    assert errors.keys() == {"apps/web/app.yaml", *(f"apps/{file}" for file in cases)}
    assert [errors[f"apps/{file}"] for file, (_, said) in cases.items() if said not in errors[f"apps/{file}"]] == []
    repo.remove("web")
    assert "stops" not in mlyard("diff", cwd=repo.root, code=1).stdout


@pytest.mark.parametrize(
    "ending", ["print(json.dumps(app))", "json.dump(app, open('out.json', 'w')); print('Wrote it')"]
)
def test_zoes_generator_runs_unchanged_builds_its_images_and_restarts_only_with_them(repo, ending):
    repo.write("frameworks/names.py", "NAME = 'TAG'")
    repo.write("apps/zoe/neighbour.py", "END = '!'")
    repo.write("apps/zoe/gen_json.py", ZOES + ending)
    repo.write("apps/zoe/out.json", json.dumps(zapp(zoe_service("stale"))))
    assert "there is no docker/worker/Dockerfile" in repo.errors()[0]
    repo.write("apps/zoe/docker/worker/Dockerfile", "FROM python:3")
    repo.commit()
    [main] = repo.rendered("Deployment", "theirs-main0")["spec"]["template"]["spec"]["containers"]
    assert (main["image"].startswith("localhost:30500/worker:"), repo.git("status", "--porcelain")) == (True, "")
    repo.write("apps/zoe/README.md", "A new commit")
    repo.commit()
    assert repo.effects("HEAD~") == {}
    repo.write("apps/zoe/docker/worker/Dockerfile", "FROM python:3.12")
    assert repo.effects() == {"theirs": "restarts"}


def test_a_jobs_own_scripts_are_never_run(repo):
    for name in ("train/app.py", "train/gen_data.py", "train/docker/app.py"):
        repo.write(f"apps/{name}", "raise SystemExit('ran')")
    repo.put(job())
    assert repo.errors() == []
