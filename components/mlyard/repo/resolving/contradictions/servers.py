"""Find a server's arguments that contradict its ports or its GPUs."""

import math
import re
from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.model import Role, Service, patches
from mlyard.model.command_lines import CommandLine, Option

_HOSTS = ("host", "ip", "bind", "listen", "address", "server.address")
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[?::1\]?)(:\d+)?")
# The spellings of vLLM, SGLang and TGI. A server needs the product of the three.
_SHARDS = (
    ("tensor-parallel-size", "tp-size", "tp", "num-shard"),
    ("pipeline-parallel-size", "pp-size", "pp"),
    ("data-parallel-size", "dp-size", "dp"),
)
_ON_SEVERAL_NODES = ("nnodes", "distributed-executor-backend", "data-parallel-size-local", "dist-init-addr")


def faults(role: Role) -> Iterator[Fault]:
    service, line = role.container, CommandLine.of(role.container)
    if not isinstance(service, Service):
        # The tasks of a larger job may share one model's shards among them.
        if role.replicas == 1 and role.resources.gpus and role.name == "workers":
            yield from _shards(line, role.resources.gpus)
        return
    yield from _shards(line, role.resources.gpus)
    # Another container of the pod may be the one that listens on the ports.
    if service.ports and not patches.added_containers(service):
        yield from _port(line, service)
        yield from _host(line)


def _port(line: CommandLine, service: Service) -> Iterator[Fault]:
    told = [each._replace(value=_port_in(each, service)) for each in line.options if _gives_a_port(each)]
    if not told and isinstance(variable := service.env.get("PORT"), str):
        told = [Option(("env", "PORT"), "PORT", variable)]
    if "tensorflow/serving" in str(service.image) and not line.command:
        # Its --port is for gRPC, and its entrypoint adds this one.
        told.append(Option((), "--rest_api_port", "8501"))
    if any(each.number is None or each.number in service.ports.values() for each in told):
        return
    # An option such as --redis-port may well be another server's.
    for each in told:
        if each.name.lower() in ("port", "http-port", "server.port", "server-port", *_HOSTS):
            has = ", ".join(map(str, service.ports.values()))
            yield each.path, f"{each.written} makes it listen on {each.value}, and `ports` has {has}; make them agree"


def _gives_a_port(option: Option) -> bool:
    return bool(
        re.fullmatch(r"(.*[-.])?port", option.name) or (option.name in _HOSTS and ":" in option.value.strip(":"))
    )


def _port_in(option: Option, service: Service) -> str:
    written = option.value.rpartition(":")[2]
    if (found := re.fullmatch(r"\$\((\w+)\)", written)) and isinstance(value := service.env.get(found[1]), str):
        return value
    return written


def _host(line: CommandLine) -> Iterator[Fault]:
    if (option := line.option(*_HOSTS)) and _LOOPBACK.fullmatch(option.value):
        fault = f"with {option.written} {option.value}, nothing outside the pod reaches its ports, not even the probe"
        yield option.path, f"{fault}; listen on 0.0.0.0"


def _shards(line: CommandLine, gpus: int) -> Iterator[Fault]:
    given = [option for names in _SHARDS if (option := line.option(*names))]
    counts = [each.number for each in given if each.number]
    if not given or len(counts) < len(given) or line.option(*_ON_SEVERAL_NODES):
        return
    # SGLang's data-parallel attention reuses the GPUs of the other shards.
    needed = counts[0] if line.option("enable-dp-attention") else math.prod(counts)
    if needed != max(gpus, 1):
        told = " with ".join(f"{each.written} {each.value}" for each in given)
        outcome = "it would not start" if needed > gpus else "the others would be idle"
        yield given[0].path, f"{told} uses {needed} GPUs, and `gpus` is {gpus}, so {outcome}; make them agree"
