"""Fuzz one of the parsers: `fuzz.py specs|quantities|zapps|scripts SECONDS`. Any exception is a finding."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mlyard"]):
    from mlyard import render
    from mlyard.kinds.spark_job.spec import mebibytes
    from mlyard.model import values
    from mlyard.repo import InvalidError, repository
    from mlyard.repo.reading import spec_files
    from mlyard.spec import StackSettings

from support import CHECKOUT
from support.files import zapp, zoe_service

SCRIPT = """A=(--conf "spark.executor.memory=${M:-4g}"); export N=$(nproc)
if x; then spark-submit "${A[@]}" --num-executors 2 --jars a.jar,$B/b.jar -c spark.task.cpus=2 \\
  -c spark.executor.resource.gpu.amount=1 -c spark.dynamicAllocation.enabled=true a.py 'b c' >log; fi <<E
E"""
PORT = {"name": "web", "port_number": 80, "protocol": "tcp", "url_template": "http://{ip_port}/"}
SERVICE = zoe_service(command="a 'b'", environment=[["A", "{dns_name#self}"]], ports=[PORT], labels=["a"])
OLD = {"version": 2, "priority": 1, "requires_binary": True}
SEEDS = {
    "specs": [file.read_text() for top in ("apps", "gpu", "experiments") for file in (CHECKOUT / top).rglob("*.yaml")],
    "quantities": ["1.5Gi", "500m", "1h30m", "4g"],
    "zapps": [
        json.dumps(zapp(SERVICE)),
        json.dumps(zapp(zoe_service(docker_image="a", required_resources={"memory": 2**30, "cores": 1}), **OLD)),
    ],
    "scripts": [SCRIPT],
}
NAMES = {"specs": "app.yaml", "zapps": "app.json", "scripts": "submit.sh"}
SETTINGS = StackSettings.model_validate({"cluster": {"sandbox": True}, "images": {"builder": "docker"}})


def quantities(raw):
    for read in (values.canonical_size, values.canonical_cpu, values.seconds, mebibytes):
        with contextlib.suppress(ValueError):
            result = read(raw.decode(errors="replace"))
            assert not isinstance(result, str) or read(result) == result


def files(raw):
    contents = spec_files.Contents()
    contents.add(folder / NAMES[target], NAMES[target], raw or b"\n")
    models, problems = repository.standalone(contents.finish({}), folder)
    assert all(each.line >= 1 and each.message for each in problems)
    with contextlib.suppress(InvalidError):
        json.dumps(render.objects(repository.stack_from_models("fuzz", "local", SETTINGS, models, folder)))


target, seconds = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    folder, corpus = Path(scratch, "app"), Path(scratch, "corpus")
    for each in (folder / "docker", corpus):
        each.mkdir(parents=True)
    for name in ("docker/Dockerfile", "train.py", "to_csv.py", "a.py", "a.jar", "b.jar"):
        (folder / name).touch()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_text(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={tempfile.gettempdir()}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], quantities if target == "quantities" else files)
    atheris.Fuzz()
