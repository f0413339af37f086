"""Provision the sandbox's volumes. Each claim gets a folder that every node sees, and sizes are not enforced."""

import shutil
import time
from pathlib import Path
from typing import NoReturn

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError
from mlyard.model.settings import SANDBOX_SHARED_CLASS

PROVISIONER = f"{resources.GROUP}/sandbox"
_DEFAULT_CLASS = "standard"


def create_classes(api: Api) -> None:
    for name in (_DEFAULT_CLASS, SANDBOX_SHARED_CLASS):
        annotations = {"storageclass.kubernetes.io/is-default-class": str(name == _DEFAULT_CLASS).lower()}
        metadata = {"name": name, "annotations": annotations}
        body = {"kind": "StorageClass", "metadata": metadata, "provisioner": PROVISIONER, "allowVolumeExpansion": True}
        api.create(body, exist_ok=True)


def serve(api: Api, folder: Path) -> NoReturn:
    while True:
        try:
            for claim in api.list("PersistentVolumeClaim"):
                _provide(api, claim, folder)
            for volume in api.list("PersistentVolume", labels={resources.KIND: "SandboxFolder"}):
                is_released = volume["status"]["phase"] == "Released"
                if is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
                    shutil.rmtree(folder / volume["metadata"]["name"], ignore_errors=True)
                    api.delete(volume)
        except (MlyardError, OSError) as error:
            print(f"storage: {error}", flush=True)
        time.sleep(1)


def _provide(api: Api, claim: Object, folder: Path) -> None:
    metadata, wanted = claim["metadata"], claim["spec"]
    if metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner") != PROVISIONER:
        return
    # Like a cloud's disks, the default class cannot be shared, so that specs meet the same limit here.
    if "ReadWriteMany" in wanted["accessModes"] and wanted["storageClassName"] == _DEFAULT_CLASS:
        return
    name, size = f"pvc-{metadata['uid']}", wanted["resources"]["requests"]
    if "volumeName" in wanted:
        if claim["status"].get("capacity", size) != size:
            api.patch({"kind": "PersistentVolume", "metadata": {"name": name}}, {"spec": {"capacity": size}})
            api.patch(claim, {"status": {"capacity": size}}, "status")
        return
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name).chmod(0o777)
    volume = {
        "capacity": size,
        "accessModes": wanted["accessModes"],
        "storageClassName": wanted["storageClassName"],
        "persistentVolumeReclaimPolicy": "Delete",
        "hostPath": {"path": str(folder / name), "type": "Directory"},
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
    }
    annotations = {"pv.kubernetes.io/provisioned-by": PROVISIONER}
    named = {"name": name, "labels": {resources.KIND: "SandboxFolder"}, "annotations": annotations}
    api.create({"kind": "PersistentVolume", "metadata": named, "spec": volume}, exist_ok=True)
