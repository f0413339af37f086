"""Print the ZApp, as a generator for Zoe does."""

import json
import os

IMAGE = "{DOCKER_REGISTRY}/{REPOSITORY}/primes:{VERSION}".format_map(os.environ)


def service(name: str, order: int, count: int = 1) -> dict[str, object]:
    return {
        "name": name,
        "image": IMAGE,
        "command": name,
        "environment": [["MASTER", "{dns_name#master0}"]],
        "ports": [],
        "volumes": [],
        "monitor": name == "monitor",
        "startup_order": order,
        "essential_count": 1,
        "total_count": count,
        "resources": {"memory": {"min": 2**26, "max": 2**26}, "cores": {"min": 0.05, "max": 0.5}},
    }


services = [service("master", 0), service("worker", 1, count=3), service("monitor", 2)]
print(json.dumps({"name": "primes", "version": 3, "will_end": True, "size": 512, "services": services}, indent=4))
