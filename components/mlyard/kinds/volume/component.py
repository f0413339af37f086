"""Declare a Volume to Pulumi."""

from mlyard.infra.spec_component import SpecComponent
from mlyard.kinds.volume import spec


class Volume(SpecComponent[spec.Volume]):
    """Makes a PersistentVolumeClaim, or only a record of storage that someone else keeps."""

    MODEL = spec.Volume
    claim_name: str

    def _set_outputs(self) -> dict[str, object]:
        self.claim_name = self.spec.name
        return {"claimName": self.claim_name}
