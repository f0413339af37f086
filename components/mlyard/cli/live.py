"""Define the commands that inspect what is running."""

import dataclasses
import json
import os
import re
import sys
import time
from typing import Annotated, Any

import typer

from mlyard.cli import output as show
from mlyard.cli import reconcile
from mlyard.cli.output import (
    BrowserOption,
    Format,
    FormatOption,
    RunOption,
    StackOption,
    print_json,
    print_table,
    table,
)
from mlyard.errors import MlyardError
from mlyard.tools.process import last_lines
from mlyard.tools.progress import say

Target = Annotated[str, typer.Argument(metavar="NAME[/PART]", help="A spec, with a service or a pod such as worker-1.")]
_POLL_SECONDS = 1
_SMOKE = typer.Option("--smoke", help="Also try the registry, a GPU, a new volume and a peer from pods on each pool.")
_PORT = typer.Option(help="The name of the service's port. By default, its default or first.")


def status(
    names: Annotated[list[str] | None, typer.Argument(help="Only these specs.")] = None,
    stack: StackOption = "local",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Print again whenever something changes.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show the state of each deployed spec, and the cause if it is in trouble. Given a job, also list its runs."""
    from mlyard.cluster import following
    from mlyard.cluster.workloads import status as states
    from mlyard.cluster.workloads import submissions
    from mlyard.operations import connection

    api, deployed = connection.open_stack(stack)
    names = [submissions.meant(api, deployed, name) for name in names or ()]
    shown = None
    while True:
        rows = states.rows(api, deployed, names)
        notice = states.notice(api, deployed, has_rows=bool(rows))
        source = None if names else following.of_stack(api, deployed)
        # A running job's seconds are no news, and nor is another look at the branch.
        if (news := ([dataclasses.replace(row, history=()) for row in rows], notice, source and source.news)) != shown:
            if output is Format.JSON:
                specs = [dataclasses.asdict(row, dict_factory=_in_camel_case) for row in rows]
                more = {"source": source.as_json(source.record.updates)} if source else {}
                print(json.dumps({"stack": stack, "specs": specs, **more}, indent=None if watch else 2))
            else:
                if watch and shown is not None:
                    print("\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n", end="")
                print_table(show.status_table(rows))
                for row in rows if names else ():
                    show.print_details(row)
                if source:
                    print()
                    reconcile.print_following(source)
            sys.stdout.flush()
            if notice:
                say(notice)
            shown = news
        if not watch:
            return
        time.sleep(_POLL_SECONDS)


def _in_camel_case(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {re.sub(r"_(.)", lambda found: found[1].upper(), key): value for key, value in pairs}


def gpus(stack: StackOption = "local", output: FormatOption = Format.TEXT) -> None:
    """Show the cluster's GPUs by pool and node, who holds them, and the queue."""
    from mlyard.cluster.nodes import gpus as figures
    from mlyard.cluster.nodes.usage import Usage
    from mlyard.operations import connection

    api, deployed = connection.open_stack(stack)
    cluster = figures.overview(Usage(api), deployed.namespace)
    if output is Format.JSON:
        print_json(cluster)
        return

    def row(name: str, what: str, part: dict[str, Any]) -> list[str]:
        holders = ", ".join(f"{holder} {count}" for holder, count in part.get("holders", {}).items())
        return [name, what, *(str(part[key]) for key in ("total", "used", "free")), holders]

    rows = [row("cluster", "simulated" if cluster["simulated"] else "", cluster)]
    for pool in cluster["pools"]:
        card = f"simulated {pool['model']}" if pool["simulated"] else pool["model"] or ""
        rows.append(row(pool["name"] or "(no pool)", f"{card}, up to {pool['max']}" if pool["max"] else card, pool))
        rows += [row(f"  {node['name']}", node["resource"].partition("/")[2], node) for node in pool["nodes"]]
    print_table(table(["NAME", "GPU", "TOTAL", "USED", "FREE", "HELD BY"], rows))
    waiting = [
        [pool["name"], str(place), each["name"], str(each["gpus"]), str(each["priority"]), each["team"] or ""]
        for pool in cluster["pools"]
        for place, each in enumerate(pool["queue"], 1)
    ]
    growing = [
        [pool["name"], each["name"], str(each["gpus"])] for pool in cluster["pools"] for each in pool["serversWaiting"]
    ]
    if growing:
        print()
        print_table(table(["AHEAD OF THE QUEUE", "SERVER", "GPUS"], growing))
    if waiting:
        print()
        print_table(table(["QUEUE", "PLACE", "JOB", "GPUS", "PRIORITY", "TEAM"], waiting))


def logs(
    target: Target,
    stack: StackOption = "local",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing, for a job until it ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="Only this many last lines of each pod.")] = None,
    output: FormatOption = Format.TEXT,
    run: RunOption = None,
) -> None:
    """Print the logs of a job's tasks or an app's servers. Of tasks whose pods are gone, their saved ends."""
    from mlyard.cluster.workloads import job_logs
    from mlyard.operations import connection

    api, deployed, target = connection.open_target(stack, target)
    if follow and not run:
        lines = job_logs.follow(api, deployed, target, tail, say)
    else:
        lines = job_logs.read(api, deployed, target, tail, run, say)
    for pod, line in lines:
        print(json.dumps({"pod": pod, "line": line}) if output is Format.JSON else f"[{pod}] {line}", flush=True)


def wait(
    name: Annotated[str, typer.Argument(help="A spec.")],
    stack: StackOption = "local",
    timeout: Annotated[float | None, typer.Option(min=0, help="Give up after this many seconds.")] = None,
) -> None:
    """Wait until a job has ended or a server is ready. Exit 0 only if it succeeded or is ready."""
    from mlyard.cluster.workloads import status as states
    from mlyard.operations import connection

    api, deployed, name = connection.open_target(stack, name)
    started, shown = time.monotonic(), None
    while True:
        [row] = states.rows(api, deployed, [name])
        if (line := f"{name}: {row.state}, {row.detail}") != shown:
            say(shown := line)
        if row.settled:
            if row.output:
                say(last_lines(row.output))
            raise typer.Exit(0 if row.is_well else 1)
        if timeout is not None and time.monotonic() - started >= timeout:
            raise MlyardError(f"{name} is still {row.state} after {timeout:g} s.")
        time.sleep(_POLL_SECONDS)


def open_port(
    target: Target,
    stack: StackOption = "local",
    port: Annotated[str | None, _PORT] = None,
    local_port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free one.")] = 0,
    browser: BrowserOption = True,
    output: FormatOption = Format.TEXT,
) -> None:
    """Forward a port on loopback to a server, and print its URL. Ctrl-C ends it."""
    from mlyard.cluster import kubectl
    from mlyard.cluster.workloads import endpoints, targets
    from mlyard.cluster.workloads import status as states
    from mlyard.operations import connection

    api, deployed, target = connection.open_target(stack, target)
    states.rows(api, deployed, [target.partition("/")[0]])
    pod, endpoint = targets.endpoint_of(api, deployed, target, port)
    if endpoint.protocol == "udp":
        fix = "Choose another with --port."
        raise MlyardError(f"{endpoint.port} is a UDP port, which Kubernetes cannot forward. {fix}")
    with kubectl.port_forward(deployed, f"pod/{pod['metadata']['name']}", endpoint.pod_port, local_port) as forward:
        url = endpoints.forwarded(api, deployed, target.partition("/")[0], endpoint, forward.port)
        show.print_url(url, browser=browser, output=output)
        # A signal that comes just before one long wait would not be handled until that has ended.
        while forward.process.poll() is None:
            time.sleep(0.2)
    raise MlyardError(f"The pod of {target} has gone. Run this again to reach its successor.")


def shell(
    target: Target,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)] = None,
    stack: StackOption = "local",
) -> None:
    """Open a shell, or run a command, in a running pod."""
    from mlyard.cluster import kubectl
    from mlyard.cluster.workloads import status as states
    from mlyard.cluster.workloads import targets
    from mlyard.content import git
    from mlyard.operations import connection

    api, deployed, target = connection.open_target(stack, target)
    running = [pod for pod in targets.pods_of(api, deployed, target) if pod["status"]["phase"] == "Running"]
    if not running:
        [row] = states.rows(api, deployed, [target.partition("/")[0]])
        raise MlyardError(f"{target} has no running pod. It is {row.state}: {row.detail}")
    words = kubectl.exec_command(deployed, running[0], command or ())
    git.discard_exports()
    os.execv(words[0], words)


def doctor(
    stack: StackOption = "local", output: FormatOption = Format.TEXT, smoke: Annotated[bool, _SMOKE] = False
) -> None:
    """Check the files, the tools and the cluster, and say how to mend what is wrong. It leaves nothing changed."""
    from mlyard.operations import doctor

    findings = list(doctor.findings(stack, with_pods=smoke))
    if output is Format.JSON:
        print_json({"checks": [finding._asdict() for finding in findings]})
    else:
        print_table(table(["CHECK", "RESULT", "DETAIL"], findings))
    raise typer.Exit(int(any(finding.result == "problem" for finding in findings)))
