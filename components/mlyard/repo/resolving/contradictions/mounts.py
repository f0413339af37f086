"""Find mounts that cover what a container needs in order to start."""

from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.model import Container, patches

_PROGRAMS = ("/bin", "/sbin", "/usr", "/usr/bin", "/usr/local", "/usr/local/bin")
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/local/lib")
_NEEDED = {
    "/etc": "the image's users and certificates, and the runtime must put hosts and resolv.conf there",
    "/dev": "the container's devices",
    "/proc": "the kernel's view of the container's processes",
    "/sys": "the kernel's view of the devices",
    **dict.fromkeys(_PROGRAMS, "the image's programs"),
    **dict.fromkeys(_LIBRARIES, "the image's libraries"),
}
_OTHER_FOLDERS = ("/home", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/var", "/dev/shm", "/etc/ssl/certs")


def faults(container: Container) -> Iterator[Fault]:
    for path, mount in container.mounts.items():
        # A node's own /dev or /sys is mounted in its usual place on purpose.
        if path in _NEEDED and not (mount.host_path == path and path in ("/dev", "/sys")):
            yield ("volumes", path), _covers(path)
    main = patches.main_container(container)
    for each in main.children("volumeMounts") if main else ():
        if (path := str(each.fields.get("mountPath")).rstrip("/")) in _NEEDED and path not in ("/dev", "/sys"):
            yield each.path, _covers(path)
    for path in container.secret_files:
        holds_a_mount = any(each.startswith(f"{path}/") for each in (*container.volumes, *container.secret_files))
        if path in _NEEDED or path in _OTHER_FOLDERS or holds_a_mount:
            fault = f"{path} is a folder, and a secret is mounted as one file, so the container would not start"
            yield ("secretFiles", path), f"{fault}; give the file's own path, as in {path}/NAME"


def _covers(path: str) -> str:
    return f"a mount at {path} hides {_NEEDED[path]}; mount it in a folder of its own, or one file with `subPath`"
