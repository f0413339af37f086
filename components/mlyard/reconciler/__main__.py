"""Run the reconciler in its pod: `python -m mlyard.reconciler`."""

import json
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.content import builds, scratch
from mlyard.errors import MlyardError
from mlyard.reconciler import children, in_sandbox, metrics
from mlyard.reconciler.assignment import Assignment
from mlyard.reconciler.loop import Loop
from mlyard.render import reconciler
from mlyard.tools import catalog
from mlyard.tools.workshop import Workshop


def main() -> None:
    assignment = Assignment.model_validate_json(os.environ[reconciler.ASSIGNMENT])
    plain_http = []
    if in_sandbox.is_here():
        assignment, plain_http = in_sandbox.settle(assignment), [in_sandbox.seed_registry()]
    private, shown = Path(tempfile.mkdtemp()), Path(reconciler.SHOWN)
    where = [f"--context={assignment.context}", f"--namespace={resources.SYSTEM_NAMESPACE}", socket.gethostname()]
    enter = [str(catalog.KUBECTL.program), "exec", "--stdin", f"--container={reconciler.WORKSHOP}", *where, "--"]
    os.environ |= Workshop(enter, Path(reconciler.EXCHANGE), plain_http).as_variables()
    os.environ |= {"KUBECONFIG": _kubeconfig(assignment.context, private), scratch.PARENT_VARIABLE: str(shown)}

    loop = Loop(Api(None), assignment, shown / "clone", private)
    signal.signal(signal.SIGTERM, lambda *_: loop.stopping.set())
    try:
        loop.verify(builds.digest_of(os.environ[reconciler.ASSIGNMENT])[:16])
    except MlyardError as error:
        sys.exit(children.hidden(assignment, str(error)))
    # The pod is ready once this port is open, and only then is the pod before it stopped.
    metrics.serve(assignment.stack, loop.read, resources.METRICS_PORT)
    loop.run()


def _kubeconfig(context: str, folder: Path) -> str:
    """Give this pod's cluster the name by which the stack file and the state know it."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "own", "cluster": {"server": server, "certificate-authority": f"{reconciler.LOGIN}/ca.crt"}}
        ],
        "users": [{"name": "own", "user": {"tokenFile": f"{reconciler.LOGIN}/token"}}],
        "contexts": [{"name": context, "context": {"cluster": "own", "user": "own"}}],
    }
    (file := folder / "kubeconfig").write_text(json.dumps(config))
    return str(file)


if __name__ == "__main__":
    main()
