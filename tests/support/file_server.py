"""A whole kind in one file. Tests add it to the list of kinds, and edit nothing else."""

from typing import Literal

from mlyard.kinds import protocol
from mlyard.model import Role, Service, Spec, images
from mlyard.model.containers import VolumeName
from mlyard.pods import servers


class FileServer(Spec):
    """Serves a volume's files over HTTP."""

    kind: Literal["FileServer"] = "FileServer"
    volume: VolumeName
    port: int = 8080

    @property
    def roles(self):
        command = ("python3", "-m", "http.server", str(self.port), "--directory", "/files")
        volumes = {"/files": self.volume}
        service = Service(image=images.PYTHON, command=command, ports={"http": self.port}, volumes=volumes)
        return [Role(("files",), service, service, 1)]


class FileServerKind(protocol.Kind):
    model = FileServer
    status = "mlyard.kinds.app.status:rows"

    def check(self, stack, scope):
        for resolved in stack.of(FileServer):
            if resolved.spec.port < 1024:
                yield resolved.document.problem(("port",), "only root may listen there; choose one from 1024 up")

    def objects(self, stack, resolved):
        return servers.objects(stack, resolved, "files", resolved.spec.roles[0])
