"""The sandbox on machines unlike the one that CI has. These need sudo and QEMU installed."""

import re
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from mlyard.model import images
from mlyard.sandbox import base_images, in_docker
from mlyard.tools import cache, catalog, process
from mlyard.tools.tool import install_all
from support import CHECKOUT, machines
from support.files import pool, volume
from support.programs import file_server, waiting_job
from support.yard import Yard

ON_CGROUP_V2 = """
test -f /sys/fs/cgroup/cgroup.controllers
mlyard init /mnt/repo && cd /mnt/repo
export KUBECONFIG=$MLYARD_SANDBOX/kubeconfig
trap 'tail -n 8 $MLYARD_SANDBOX/logs/*.log | cut -c1-400; kubectl get events' ERR
# Emulation is slow, and these jobs need only the smallest image.
python -c '
from mlyard.cli import app
from mlyard.sandbox import base_images, on_machine
base_images.ALWAYS = (base_images.PAUSE,)
on_machine._PATIENCE_SECONDS = 900
app.main()' sandbox start
seed=$(python -c 'import json, sys; print(json.load(sys.stdin)["mirror"])' < $MLYARD_SANDBOX/images.json)
job() {
    kubectl create job $1 --image=$seed/registry.k8s.io/pause:3.10 --dry-run=client -o yaml -- \\
        /bin/busybox dd if=/dev/zero of=/dev/null count=1 bs=$2 |
        kubectl set resources --local -f - --limits=memory=100Mi -o yaml | kubectl apply -f -
}
job small 10M
job large 300M
kubectl wait job/small --for=condition=Complete --timeout=600s
until kubectl get pods -l job-name=large -o yaml | grep OOMKilled; do sleep 5; done
kubectl delete job large
kill -9 $(cat /sys/fs/cgroup/mlyard-*/node-cpu-1/init/cgroup.procs | sort -n | head -1)
until grep "node-cpu-1 ended" $MLYARD_SANDBOX/logs/hub.log; do sleep 1; done
job after 10M
kubectl wait job/after --for=condition=Complete --timeout=900s
mlyard sandbox delete --yes
test -z "$(ls -d /sys/fs/cgroup/mlyard-*)"
"""
AS_ON_DOCKER_HUB = """
FROM stand-in
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt
RUN apt-get update && apt-get install --yes mount runc
"""


@pytest.fixture
def folder():
    # pytest's own folders have paths that are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="mlyard-") as name:
        yield Path(name)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_user_with_sudo_follows_the_tutorial_and_root_owns_nothing_outside_the_sandbox(folder, source):
    home = folder / "home"
    process.run("git", "clone", "--quiet", CHECKOUT, home / "mlyard")
    machines.copy_of_the_cache(home / ".cache/mlyard", machines.SLOW_TO_GET)
    as_newcomer = machines.newcomer(folder)
    *steps, last = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.DOTALL)
    origin = {"wheel": "~/mlyard/dist/*.whl", "git": "git+file://$HOME/mlyard"}[source]
    uv = "~/mlyard/.uv/bin/uv"
    install = f"make -C ~/mlyard .uv/bin/uv; cd; {uv} build --wheel mlyard; {uv} tool install {origin}; rm -rf mlyard\n"
    roots = 'find ~ -path ~/.local/share/mlyard -prune -o -user root -printf "root owns %p\\n"\n'
    try:
        said = process.run(*as_newcomer, "bash", "-ec", install + "".join(steps) + roots + last)
        assert list((home / ".local/share/mlyard").iterdir()) == []
    finally:
        process.run(*as_newcomer, "bash", "-c", "cd ~/ml-platform && mlyard sandbox delete; true")
    assert "[worker-1]" in said
    assert "root owns" not in said


def test_on_cgroup_v2_a_memory_limit_holds_and_a_killed_node_comes_back(folder):
    install_all([*catalog.FOR_THE_SANDBOX, catalog.CNI, catalog.DOCKER, catalog.KUBECTL, catalog.SLIRP4NETNS])
    base_images.build(base_images.ALWAYS)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{catalog.KUBECTL.bin}:/usr/sbin:/usr/bin",
        "HOME": "/mnt",
        "MLYARD_CACHE": str(cache.root()),
        "MLYARD_SANDBOX": "/mnt/sandbox",
        "MLYARD_PACKAGES_ONLY": "1",
    }
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    console = machines.on_cgroup_v2(folder, exports + ON_CGROUP_V2)
    assert "the script exited with 0" in console, console[-20_000:]


def test_with_only_docker_the_sandbox_runs_in_a_container_and_keeps_its_runs_over_a_stop(folder):
    yard = Yard(folder)
    with machines.with_docker(folder / "engine") as (machine, variables):
        yard.env |= variables | {"MLYARD_SANDBOX_IN_DOCKER": "1", "MLYARD_PACKAGES_ONLY": "1"}
        yard.mlyard_command = [*machine.enter, f"--wd={yard.root}", *yard.mlyard_command]
        # Neither Docker Hub nor the tools' releases may be in reach, and the container has no Go.
        tools = (*machines.SLOW_TO_GET[2:], catalog.KUBERNETES, catalog.COREDNS, catalog.CRANE)
        machines.copy_of_the_cache(folder / "cache", tools)
        bind = ("--opt=type=none", "--opt=o=bind", f"--opt=device={folder}/cache")
        yard.run("docker", "volume", "create", *bind, in_docker.CACHE_VOLUME)
        yard.run("docker", "import", folder / "cache/images/python-bookworm/layer.tar.gz", "stand-in")
        yard.run("docker", "build", f"--tag={images.PYTHON}", "-", stdin=AS_ON_DOCKER_HUB)

        yard.mlyard("init")
        yard.put(pool(), volume(), file_server(), waiting_job(yard, "fit", workers={"gpus": 1}))
        yard.write("apps/fit/train.py", "import os; print(os.environ['NVIDIA_VISIBLE_DEVICES'])")
        yard.mlyard("up")
        yard.mlyard("wait", "fit")
        assert "GPU-simulated" in yard.mlyard("logs", "fit").stdout
        runs = yard.status("fit")["runId"]

        yard.mlyard("sandbox", "stop")
        assert "not running" in yard.mlyard("status", code=1).stderr
        yard.mlyard("up", "--", "--expect-no-changes")
        assert [yard.status("fit")[key] for key in ("runId", "state")] == [runs, "Succeeded"]
        assert yard.status("web")["state"] == "Ready"

        yard.mlyard("sandbox", "delete")
        assert yard.run("docker", "ps", "--all", "--quiet").stdout == ""
        assert yard.run("docker", "volume", "ls", "--quiet").stdout.split() == [in_docker.CACHE_VOLUME]
