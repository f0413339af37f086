"""Run a sandbox on this machine: get its programs, switch it on, and wait for its nodes."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError
from mlyard.model import images
from mlyard.model.settings import SANDBOX_CONTEXT
from mlyard.sandbox import as_root, base_images, egress, gateway, layout, supervisor
from mlyard.sandbox.layout import Sandbox
from mlyard.sandbox.preflight import docker_answers
from mlyard.tools import cache, catalog, crane, process, progress
from mlyard.tools.tool import Tool, install_all

_PATIENCE_SECONDS = 180
_FIRST_START = (
    "The first start on a machine takes minutes, and about 3 GB plus your images. Ctrl-C is safe: the next goes on."
)


def is_running(sandbox: Sandbox) -> bool:
    return sandbox.is_running


def start(sandbox: Sandbox, nodes: dict[str, Object], way_out: bool | None, tools: Iterable[Tool] = ()) -> None:
    if way_out is not None:
        # This comes first, so that no pod starts with a way out that the stack has since turned off.
        egress.request(sandbox, way_out)
    if not (sandbox.is_running and sandbox.read("images")):
        with as_root.granted():
            _boot(sandbox, tools)
    if sandbox.read("ready") != nodes:
        _start_nodes(sandbox, nodes)
    if way_out is not None:
        egress.confirm(sandbox)


def stop(sandbox: Sandbox) -> None:
    _switch(sandbox, "off")


def delete(sandbox: Sandbox) -> None:
    _switch(sandbox, "erase")


def docker_variables(sandbox: Sandbox) -> dict[str, str]:
    """Return what points builds at the sandbox's own Docker engine, if it has one."""
    if not sandbox.read("config").get("docker"):
        return {}
    return {"DOCKER_HOST": f"unix://{sandbox.docker_socket}", "MLYARD_DOCKER": str(catalog.DOCKER.bin / "docker")}


def _boot(sandbox: Sandbox, tools: Iterable[Tool]) -> None:
    """Get the programs and the base images, all at once, and start the control plane."""
    own_docker = not (sandbox.read("config").get("inContainer") or docker_answers({}))
    on_path = [*catalog.FOR_THE_SANDBOX, *([catalog.DOCKER] if own_docker else [])]
    with cache.scratch_kept():
        to_seed = () if sandbox.read("images") else base_images.ALWAYS
        stand_ins = base_images.out_of_reach(to_seed)
        if to_seed and not all(tool.is_cached for tool in on_path):
            progress.say(_FIRST_START)
        programs = functools.partial(install_all, [*tools, *on_path, catalog.CNI, catalog.CRANE])
        process.side_by_side([programs, functools.partial(base_images.build, stand_ins)])
    if not sandbox.is_running:
        sandbox.write("config", sandbox.read("config") | {"docker": own_docker, "cni": str(catalog.CNI.bin)})
        cache.empty(sandbox.log("hub").parent)
        _switch(sandbox, "on", on_path)
    if to_seed:
        _seed(sandbox, stand_ins)


def _start_nodes(sandbox: Sandbox, nodes: dict[str, Object]) -> None:
    sandbox.write("nodes", nodes)
    with progress.stage(f"Starting the sandbox's nodes: {', '.join(nodes)}"):
        _wait(sandbox, "its control plane", sandbox.record("prepared").exists)
        api = Api(SANDBOX_CONTEXT, str(sandbox.kubeconfig))
        _wait(sandbox, "its nodes", lambda: _nodes_are_ready(api, nodes))
        if sandbox.read("config")["docker"]:
            _wait(sandbox, "its Docker engine", lambda: docker_answers(docker_variables(sandbox)))
    sandbox.write("ready", nodes)


def _switch(sandbox: Sandbox, position: str, on_path: Iterable[Tool] = ()) -> None:
    path = os.pathsep.join([*(str(tool.bin) for tool in on_path), os.environ["PATH"], "/usr/sbin", "/sbin"])
    power = (sys.executable, "-P", "-m", "mlyard.sandbox.power", position, sandbox.folder)
    if problem := as_root.run(*power, env=_daemon_environment(path)).strip():
        raise MlyardError(problem)


def _daemon_environment(path: str) -> dict[str, str]:
    """Keep only what builds need to reach the network. Daemons outlive the shell, so they get none of its secrets."""
    needed = ("HOME", "PYTHONPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    kept = {name.upper(): value for name, value in os.environ.items() if name.upper() in needed}
    inside = f"{layout.BRIDGE_ADDRESS},{layout.BRIDGE_ADDRESS}/24,{layout.POD_NETWORK},{layout.SERVICE_NETWORK},.svc"
    return kept | {"PATH": path, "NO_PROXY": f"{kept.get('NO_PROXY', 'localhost')},{inside}"}


def _seed(sandbox: Sandbox, stand_ins: Collection[str]) -> None:
    config = sandbox.read("config")
    seed = f"localhost:{config['seedPort']}"
    program = catalog.CRANE.program
    _wait(sandbox, "its seed registry", lambda: process.run(program, "catalog", seed) is not None)
    replacements = base_images.provide(seed, base_images.ALWAYS, stand_ins)
    settings = {"replace": replacements, "mirror": seed, "platform": base_images.PLATFORM}
    # The sandbox's engine has no bridge. On the machine's own engine, the host's network works as well.
    sandbox.write("images", settings | {"network": "host"})


def add_images(sandbox: Sandbox, needed: Collection[str]) -> None:
    settings = sandbox.read("images")
    wanted = [each for each in base_images.ON_DEMAND if each in needed and each not in settings["replace"]]
    if missing := [each for each in wanted if not crane.exists(images.mirrored(each, settings["mirror"]))]:
        base_images.build(stand_ins := base_images.out_of_reach(missing))
        settings["replace"] |= base_images.provide(settings["mirror"], missing, stand_ins)
        sandbox.write("images", settings)


def _nodes_are_ready(api: Api, wanted: dict[str, Object]) -> bool:
    live = {node["metadata"]["name"]: node for node in api.list("Node")}
    for name, node in wanted.items():
        # The init process clears each node's boot ID, so that a status from before the last stop does not count.
        has_booted = name in live and live[name]["status"]["nodeInfo"]["bootID"]
        if not (has_booted and resources.condition(live[name], "Ready")):
            return False
        if any(resources.labels_of(live[name]).get(key) != value for key, value in node["labels"].items()):
            api.patch(live[name], {"metadata": {"labels": node["labels"]}})
    return api.get("ServiceAccount", "default", "default") is not None


def _wait(sandbox: Sandbox, what: str, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while sandbox.is_running and time.monotonic() < deadline and not _keeps_ending(sandbox):
        with contextlib.suppress(MlyardError):
            if is_ready():
                return
        time.sleep(0.25)
    log = sandbox.log(_keeps_ending(sandbox) or "hub")
    _switch(sandbox, "off")
    ending = process.last_lines(log.read_text(errors="replace"), 12)
    raise MlyardError(f"The sandbox could not start {what}. {log} ends with:\n{ending}")


def _keeps_ending(sandbox: Sandbox) -> str | None:
    """Return the name of a daemon that its supervisor has had to restart again and again, if there is one."""
    logs = [sandbox.log(name) for name in ("hub", "docker", *(f"node-{name}" for name in sandbox.read("nodes")))]
    lines = [line for log in logs if log.exists() for line in log.read_text(errors="replace").splitlines()]
    ended = [line.split()[0] for line in lines if line.endswith(supervisor.RESTARTED)]
    # The sandbox runs without its gateway, so that one's failures are no reason to halt it.
    return next((name for name in ended if name != gateway.DAEMON and ended.count(name) >= 10), None)
