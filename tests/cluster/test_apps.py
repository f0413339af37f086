"""ZApps, instances and tokens. The notebook itself is in the acceptance tests."""

import json
import shutil

from mlyard import render
from support import CHECKOUT, zapps
from support.files import Files, document, pool
from support.programs import QUICK_TO_STOP
from support.yard import eventually

SERVE = ["sh", "-c", 'cd /tmp; echo \\"$(TOKEN) $(hostname)\\" > index.html; exec python -m http.server 8080']


def test_a_zapps_instances_find_each_other_and_end_with_its_monitor_while_an_elastic_one_waits_for_room(yard):
    shutil.copytree(CHECKOUT / "apps/primes", yard.root / "apps/primes")
    server = {"image": "python:3.11-slim-bookworm", "command": SERVE, "podPatch": QUICK_TO_STOP}
    page = {"ports": {"http": 8080}, "endpoints": {"http": {"url": "http://{address}/?a=b", "token": "TOKEN"}}}
    group = document("App", "group", services={"node": server | page | {"replicas": 3, "essential": 1, "gpus": 1}})
    yard.put(group)
    yard.set_stack(overrides={"workspace": {"protect": False}}, expose={"group": {"host": "group.example.com"}})
    said = yard.mlyard("up").text
    yard.mlyard("wait", "primes", "--timeout=180")
    assert "[monitor0] 148933 primes, from worker" in yard.mlyard("logs", "primes").stdout
    [result] = yard.volume_folder("workspace").iterdir()
    assert result.stem.removeprefix("primes-").isdecimal()
    eventually(
        lambda: yard.get("pods", "-lmlyard.dev/name=primes", "--field-selector=status.phase!=Succeeded") == [], 60
    )

    row = eventually(lambda: (row := yard.status("group"))["detail"] == "node 2/3" and row)
    assert (row["state"], row["endpoints"][0]["url"]) == ("Ready", "http://group.example.com/?a=b")
    fetch = "import urllib.request as r; print(r.urlopen('http://node1:8080').read().decode())"
    token, host = json.loads(yard.mlyard("shell", "group/node0", "--", "python", "-c", fetch).stdout).split()
    with yard.opened("open", "group") as url:
        assert (url.endswith(f"/?a=b&token={token}"), host, len(token), token in said) == (True, "node1", 48, False)
    assert yard.preview() == {}


def test_zoes_own_files_pass_the_strict_dry_run(yard, tmp_path):
    objects = {}
    for number, name in enumerate(zapps.ACCEPTED):
        files = Files(tmp_path / str(number)).init()
        files.put(pool())
        files.set_stack(hostPaths=["/"])
        zapps.put(files, name)
        stack = files.resolve()
        made = (obj for each in stack.specs if each != "t4" for obj in render.spec_objects(stack, each))
        objects |= {json.dumps(obj): obj for obj in made}
    assert len(objects) > len(zapps.ACCEPTED) or not zapps.FOLDER.exists()
    yard.dry_run([*objects.values(), *render.spec_objects(Files(CHECKOUT).resolve(), "primes")], "local")
