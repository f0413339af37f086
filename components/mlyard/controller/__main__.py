"""Run the controller: `python -m mlyard.controller HEALTH_URL --pools|--no-pools`."""

import argparse
import logging
import signal
import socket
import threading
import urllib.parse
import uuid

from pythonjsonlogger.json import JsonFormatter

from mlyard.api import resources
from mlyard.cluster import leases
from mlyard.cluster.api import Api
from mlyard.controller import health, metrics, result_service
from mlyard.controller.manager import Manager


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mlyard.controller")
    parser.add_argument("health_url", type=urllib.parse.urlsplit, help="Its host is also that of the other ports.")
    parser.add_argument(
        "--pools", action=argparse.BooleanOptionalAction, default=False, help="Manage pools and queues."
    )
    parser.add_argument("--context", help="A context of KUBECONFIG, to run outside the cluster.")
    parser.add_argument("--metrics-port", type=int, default=resources.METRICS_PORT)
    parser.add_argument("--result-port", type=int, default=resources.RESULT_PORT)
    given = parser.parse_args()

    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter("%(levelname)s %(message)s", rename_fields={"levelname": "level"}, timestamp=True)
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    api, host = Api(given.context), given.health_url.hostname
    identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
    lease = leases.Lease(Api(given.context, timeout=leases.REQUEST_SECONDS), identity)
    manager = Manager(api, lease, has_pools=given.pools)
    health.serve(host, given.health_url.port, manager.is_ready)
    metrics.serve(manager.cache, lease.is_held, host, given.metrics_port)
    results, _ = result_service.serve(api, f"{host}:{given.result_port}")
    manager.run(stopping)
    results.stop(1).wait()


if __name__ == "__main__":
    main()
