"""Which ports a stack's `expose` means."""

from collections.abc import Collection, Iterator

from mlyard import spec
from mlyard.repo.problems import Problem, suggestion
from mlyard.repo.resolved import ResolvedStack
from mlyard.repo.stack_files import StackFile
from mlyard.spec.settings import Exposure


def of_service(stack: ResolvedStack, app: str, service: str) -> dict[str, Exposure]:
    """Return the exposed ports by name."""
    own = {key: each for key, each in stack.settings.expose.items() if key.partition("/")[0] == app}
    return {port: each for key, each in own.items() for its, port in [_meant(stack, key)] if its == service}


def problems(stack: ResolvedStack, file: StackFile, broken: Collection[str]) -> Iterator[Problem]:
    taken: dict[object, str] = {}
    for key, exposure in stack.settings.expose.items():
        if (app := key.partition("/")[0]) in broken:
            continue
        try:
            port = (app, *_meant(stack, key))
        except ValueError as error:
            yield file.problem(("expose", key), str(error))
            continue
        for what, value in (("port", port), ("host", exposure.host)):
            if taken.setdefault(value, key) != key:
                yield file.problem(("expose", key), f"has the same {what} as {taken[value]}; keep one")
        if not exposure.tls_secret:
            message = "is served over plain HTTP unless your ingress adds TLS, and so is any token; add `tlsSecret`"
            yield file.problem(("expose", key), message, "warning")


def _meant(stack: ResolvedStack, key: str) -> tuple[str, str]:
    name, *parts = key.split("/")
    apps = {name: each.spec for name, each in stack.specs.items() if isinstance(each.spec, spec.App)}
    if name not in apps:
        raise ValueError(f"stack {stack.name} has no App named {name!r}; {suggestion(name, apps)}")
    ports = [
        (service, port)
        for service, each in apps[name].services.items()
        for port in each.ports
        if port not in each.endpoints or each.endpoints[port].protocol == "tcp"
    ]
    if len(matching := [each for each in ports if list(each[: len(parts)]) == parts]) != 1:
        choices = ", ".join("/".join((name, *each)) for each in matching or ports)
        raise ValueError(f"must mean one TCP port; write one of {choices}" if choices else f"{name} has no TCP port")
    return matching[0]
