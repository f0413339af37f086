"""Convert a pod template to mlyard's container fields. What has no field of its own becomes a `podPatch`."""

import re
from typing import Any

from mlyard.api import resources
from mlyard.formats.reading import Node, Path, filled


def convert(role: Node, container_name: str, origins: dict[Path, Path], field: Path) -> dict[str, Any]:
    """Convert the role's `template`, and add to `origins` where the parts of `field` come from."""
    template = role.child("template")
    pod, metadata = template.child("spec"), template.child("metadata")
    template.report_rest()
    containers = pod.children("containers")
    main = next((each for each in containers if each.rest.get("name") == container_name), next(iter(containers), None))
    if main is None:
        pod.note("containers", "is required; add one", "error")
        main = Node({}, pod.path, pod.notes)
    others = [each for each in containers if each is not main]
    if others:
        origins[(*field, "podPatch")] = others[0].path
    main.take("name")
    pod.take("restartPolicy")
    origins |= {field: role.path, (*field, "replicas"): (*role.path, "replicas")}
    origins |= {(*field, key): (*main.path, key) for key in ("image", "command", "args", "env")}
    origins |= {(*field, key): (*main.path, "resources") for key in ("cpu", "memory", "gpus", "mig")}
    origins |= {(*field, "volumes"): (*main.path, "volumeMounts"), (*field, "pool"): (*pod.path, "nodeSelector")}

    fields = _resources(main) | {"image": main.take("image"), "env": _variables(main)}
    # A volume that other containers may mount stays in the patch, under its own name.
    fields["volumes"] = {} if others or "initContainers" in pod.rest else _claims(pod, main)
    for key in ("command", "args"):
        written = main.take(key, list) or ()
        fields[key] = [each.replace("$$", "$") if isinstance(each, str) else each for each in written]
    selector = pod.child("nodeSelector").rest
    fields |= {"pool": selector.pop(resources.POOL)} if resources.POOL in selector else {}
    ports = main.children("ports")
    for port in [each for each in ports if each.rest.get("name") == "tfjob-port"]:
        ports.remove(port)
        if port.rest.get("containerPort") != "2222":
            port.note("containerPort", "is left out: tasks listen on port 2222")
    for key in {"name", "namespace", "generateName", "creationTimestamp"} & metadata.rest.keys():
        del metadata.rest[key]
        metadata.note(key, "is left out: mlyard names the pods")

    own = filled(main.rest | {"ports": [each.rest for each in ports]})
    patched = [{"name": resources.MAIN_CONTAINER, **own}] if own else []
    patched += [each.rest for each in others]
    spec = filled(pod.rest | {"nodeSelector": selector, "containers": patched})
    if "serviceAccountName" in spec or "serviceAccount" in spec:
        spec.setdefault("automountServiceAccountToken", True)
    return fields | {"podPatch": filled({"metadata": metadata.rest, "spec": spec})}


def _resources(main: Node) -> dict[str, Any]:
    """Convert resources. mlyard's `cpu` and `memory` are also limits, so a request alone needs a patch."""
    written = main.child("resources")
    requests, limits = written.child("requests").rest, written.child("limits").rest
    fields: dict[str, Any] = {}
    for key in sorted({"cpu", "memory"} & (requests | limits).keys()):
        fields[key] = requests.pop(key, limits.get(key))
        if limits.setdefault(key, None) == fields[key]:
            del limits[key]
    for key in [key for key in requests | limits if re.fullmatch(r"nvidia\.com/(gpu|mig-.+)", key)][:1]:
        fields["gpus"] = limits.pop(key, requests.pop(key, None))
        fields |= {"mig": key.partition("mig-")[2].replace(".me", "+me")} if "mig-" in key else {}
    main.rest["resources"] = filled(written.rest | {"requests": requests, "limits": limits})
    return fields


def _variables(main: Node) -> dict[str, Any]:
    plain, others = {}, []
    for each in main.children("env"):
        name, value = each.rest.get("name"), each.rest.get("value") or ""
        # Kubernetes expands `$(NAME)` in a value, and mlyard's `env` does not.
        if isinstance(name, str) and (name == "TF_CONFIG" or ("valueFrom" not in each.rest and "$" not in str(value))):
            plain[name] = value
        else:
            others.append(each.rest)
    main.rest["env"] = others
    return plain


def _claims(pod: Node, main: Node) -> dict[str, Any]:
    volumes, mounts = pod.children("volumes"), main.children("volumeMounts")
    found = {}
    for volume in list(volumes):
        claim = volume.rest.get("persistentVolumeClaim")
        its = [mount for mount in mounts if mount.rest.get("name") == volume.rest.get("name")]
        is_plain = all(mount.rest.keys() <= {"name", "mountPath", "readOnly", "subPath"} for mount in its)
        if isinstance(claim, dict) and its and is_plain:
            volumes.remove(volume)
            for mount in its:
                mounts.remove(mount)
                is_read_only = "true" in (str(each.get("readOnly")).lower() for each in (claim, mount.rest))
                source = {"claim": claim.get("claimName"), "readOnly": is_read_only or None}
                found[str(mount.rest.get("mountPath"))] = filled(source | {"subPath": mount.rest.get("subPath")})
    pod.rest["volumes"], main.rest["volumeMounts"] = [each.rest for each in volumes], [each.rest for each in mounts]
    return found
