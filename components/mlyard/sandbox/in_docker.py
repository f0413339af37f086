"""Run a sandbox in one privileged container, for a user who has Docker but no root, or no Linux.

The container runs `container_main`, and keeps the sandbox's data in a volume. The sandbox's folder on this machine has
only what commands read: the ports, the kubeconfig, and the stand-in images with their charts.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from mlyard.api import Object
from mlyard.content import package
from mlyard.content.builds import digest_of
from mlyard.errors import MlyardError
from mlyard.sandbox import base_images, layout, relay
from mlyard.sandbox.layout import Sandbox
from mlyard.tools import cache, process, progress
from mlyard.tools.tool import Tool, install_all

CACHE_VOLUME = "mlyard-cache"
INSIDE = Sandbox(Path("/data/sandbox"))
_MAIN = ("python", "-m", "mlyard.sandbox.container_main")
_PASSED_ON = ("MLYARD_PACKAGES_ONLY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def is_running(sandbox: Sandbox) -> bool:
    try:
        return bool(process.run("docker", "ps", "--quiet", f"--filter=name=^{sandbox.cgroup}$"))
    except process.CommandError:
        return False


def start(sandbox: Sandbox, nodes: dict[str, Object], way_out: bool | None, tools: Iterable[Tool]) -> None:
    install_all(tools)
    if not is_running(sandbox):
        _run_container(sandbox)
    sandbox.write("nodes", nodes)
    _ask(sandbox, "start", {"config": sandbox.read("config"), "nodes": nodes, "wayOut": way_out})


def add_images(sandbox: Sandbox, needed: Collection[str]) -> None:
    if wanted := [each for each in base_images.ON_DEMAND if each in needed]:
        _ask(sandbox, "add-images", wanted)


def stop(sandbox: Sandbox) -> None:
    if is_running(sandbox):
        _ask(sandbox, "stop", None)
    if process.run("docker", "ps", "--all", "--quiet", f"--filter=name=^{sandbox.cgroup}$"):
        process.run("docker", "rm", "--force", sandbox.cgroup)


def delete(sandbox: Sandbox) -> None:
    stop(sandbox)
    process.run("docker", "volume", "rm", "--force", sandbox.cgroup)
    shutil.rmtree(sandbox.folder)


def _run_container(sandbox: Sandbox) -> None:
    stop(sandbox)
    image, config = _image(), sandbox.read("config") | {"inContainer": True}
    with contextlib.ExitStack() as opened:
        for key in layout.HOST_PORTS:
            config[key] = opened.enter_context(relay.listen("127.0.0.1", config.get(key))).getsockname()[1]
    sandbox.write("config", config)
    options = [f"--publish=127.0.0.1:{config[key]}:{config[key]}" for key in layout.HOST_PORTS]
    options += [f"--volume={sandbox.cgroup}:{INSIDE.folder.parent}", f"--volume={CACHE_VOLUME}:/cache"]
    options += [
        "--user=0",
        "--env=MLYARD_CACHE=/cache",
        *(f"--env={name}" for name in _PASSED_ON if name in os.environ),
    ]
    process.run(
        "docker", "run", "--detach", "--privileged", f"--name={sandbox.cgroup}", *options, image, *_MAIN, "idle"
    )


def _image() -> str:
    """Build the controller's image, but with all of mlyard in it. The two then share their packages."""
    tag = f"mlyard/sandbox:{digest_of(str(package.FOLDER))[:16]}"
    options = [f"--build-arg={name}" for name in _PASSED_ON if name.lower().endswith("proxy") and name in os.environ]
    with tempfile.TemporaryDirectory() as scratch, progress.stage("Building the sandbox's container image") as stage:
        shutil.copytree(package.FOLDER, Path(scratch, "mlyard"), ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("Dockerfile", "requirements.txt"):
            shutil.copyfile(package.FOLDER / "controller" / name, Path(scratch, name))
        log = cache.log("sandbox-image")
        process.follow("docker", "build", f"--tag={tag}", *options, scratch, log=log, on_line=stage.note)
    return tag


def _ask(sandbox: Sandbox, action: str, request: object) -> None:
    """Have the container do something, with its progress shown, and copy out what commands here need."""
    command = ["docker", "exec", "--interactive", sandbox.cgroup, *_MAIN, action]
    done = subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, stderr=sys.stderr, text=True)
    if done.returncode:
        raise MlyardError(f"The sandbox failed in the container {sandbox.cgroup}; the cause is above.")
    if not done.stdout:
        return
    answer = json.loads(done.stdout)
    sandbox.kubeconfig.touch(0o600)
    sandbox.kubeconfig.write_text(answer["kubeconfig"])
    replacements = answer["images"]["replace"]
    for reference, replacement in replacements.items():
        if replacement.startswith("/"):
            replacements[reference] = str(_chart_copied(sandbox, replacement))
    sandbox.write("images", answer["images"])


def _chart_copied(sandbox: Sandbox, chart: str) -> Path:
    copy = sandbox.folder / f"chart-{Path(chart).parent.name}"
    if not copy.exists():
        with tempfile.TemporaryDirectory(dir=sandbox.folder) as scratch:
            process.run("docker", "cp", f"{sandbox.cgroup}:{chart}", Path(scratch, "chart"))
            Path(scratch, "chart").rename(copy)
    return copy
