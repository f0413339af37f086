"""Work out which ports a stack's `expose` setting means."""

from mlyard.model.settings import Exposure
from mlyard.problems import suggestion
from mlyard.resolved import ResolvedStack


def of_service(stack: ResolvedStack, app: str, service: str) -> dict[str, Exposure]:
    """Return the exposed ports by name."""
    own = {key: each for key, each in stack.settings.expose.items() if key.partition("/")[0] == app}
    return {port: each for key, each in own.items() for its, port in [port_meant(stack, key)] if its == service}


def port_meant(stack: ResolvedStack, key: str) -> tuple[str, str]:
    name, *parts = key.split("/")
    apps = {name: services for name, each in stack.specs.items() if (services := each.spec.reachable_services)}
    if name not in apps:
        raise ValueError(f"stack {stack.name} has no App named {name!r}; {suggestion(name, apps)}")
    ports = [(service, port) for service, each in apps[name].items() for port in each.ports if not each.is_udp(port)]
    if len(matching := [each for each in ports if list(each[: len(parts)]) == parts]) != 1:
        choices = ", ".join("/".join((name, *each)) for each in matching or ports)
        raise ValueError(f"must mean one TCP port; write one of {choices}" if choices else f"{name} has no TCP port")
    return matching[0]
