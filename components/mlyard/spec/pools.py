"""The parts of a NodePool."""

import difflib
import re
from typing import Annotated, Any, Literal, Self

import pydantic

from mlyard.spec import gpus, values
from mlyard.spec.base import Model

# Past this, each client has under half a gigabyte of most cards.
_MOST_TIME_SLICES = 64
_MOST_NODES = 5000

MigProfile = Annotated[str, values.matching(r"[1-7]g\.\d{1,3}gb(\+me)?", "a MIG profile, such as 1g.5gb")]
_AwsName = Annotated[str, values.matching(r"[\w+=,.@-]{1,100}", "an AWS name: use letters, digits and '-_.'")]


def dotted(example: str) -> pydantic.AfterValidator:
    return values.matching(r"\d{1,4}(\.\d{1,4}){0,2}", f"a version, such as {example}")


class Gpu(Model):
    # `model` comes after these two, so that its check can see them.
    memory: values.Size | None = None
    """Of one card. With `computeCapability`, it describes a model that mlyard does not know."""
    compute_capability: Annotated[values.Text, dotted("8.6")] | None = None
    model: values.Text
    """The card, such as T4, V100 or A100-80GB."""
    per_node: int = pydantic.Field(ge=1, le=64)
    """GPUs in each node."""
    driver_version: Annotated[values.Text, dotted("580.65.06")] | None = None
    """The NVIDIA driver that the nodes run, or that the GPU Operator installs."""

    @pydantic.field_validator("model")
    @classmethod
    def _known_or_described(cls, model: str, info: pydantic.ValidationInfo) -> str:
        if not gpus.card_called(model) and None in (info.data.get(key, "") for key in ("memory", "compute_capability")):
            [nearest] = difflib.get_close_matches(model.upper()[:50], gpus.CARDS, 1, 0)
            raise ValueError(
                f"{model!r} is not a GPU that mlyard knows; did you mean {nearest!r}? "
                "If not, describe it with `memory` and `computeCapability`"
            )
        return model

    @property
    def card(self) -> gpus.Card:
        known = gpus.card_called(self.model, values.size_in_bytes(self.memory or "0") / 2**30)
        return known or gpus.Card(self.model, self.compute_capability or "0")


class Karpenter(Model):
    max: int = pydantic.Field(ge=1, le=_MOST_NODES)
    """The most nodes. The pool shrinks to none when it is idle."""
    spot: bool = False
    instance_types: Annotated[tuple[_AwsName, ...], values.ONE_OR_SEVERAL] = ()
    """Defaults to those that have the pool's GPUs."""
    node_class: values.ObjectName | None = None
    """An existing EC2NodeClass. Without one, give `cluster`."""
    cluster: _AwsName | None = None
    """The EKS cluster's name. Subnets and security groups are found by their `karpenter.sh/discovery` tag."""
    role: _AwsName | None = None
    """The nodes' IAM role. Defaults to `KarpenterNodeRole-<cluster>`."""
    disk: values.Size = "200Gi"
    ami: Annotated[str, values.matching(r"al2023@\w+", "an alias, such as al2023@v20260801")] = "al2023@latest"

    @pydantic.model_validator(mode="after")
    def _one_node_class(self) -> Self:
        if self.node_class and (own := self.model_fields_set & {"cluster", "role", "disk", "ami"}):
            raise ValueError(f"an existing nodeClass has its own {' and '.join(sorted(own))}; remove one or the other")
        if not self.node_class and not self.cluster:
            raise ValueError("needs `cluster: EKS_NAME` for a node class of mlyard's, or `nodeClass: NAME`")
        return self


class Nodes(Model):
    names: tuple[values.ObjectName, ...] = ()
    """Existing nodes."""
    selector: dict[values.LabelKey, values.LabelValue] = pydantic.Field(default={})
    """Labels that the pool's nodes already have, such as a cloud's own for a node pool."""
    count: int | None = pydantic.Field(default=None, ge=1, le=_MOST_NODES)
    """How many nodes the selector matches."""
    autoscaled: bool = False
    """The cloud adds nodes that match the selector as they are needed, up to `count`."""
    karpenter: Karpenter | None = None
    """Nodes that Karpenter starts on EKS."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.names, self.selector, self.karpenter))) != 1 or bool(self.selector) != bool(self.count):
            raise ValueError("give either names, or a selector and a count, or karpenter")
        if self.autoscaled and not self.selector:
            raise ValueError("autoscaled goes with a selector; remove it")
        return self

    @property
    def size(self) -> int:
        return self.karpenter.max if self.karpenter else self.count or len(self.names)


def _time_slices(count: int) -> int:
    if not 2 <= count <= _MOST_TIME_SLICES:
        raise ValueError(f"{count} is not how many pods can share a GPU; write 2 to {_MOST_TIME_SLICES}, or remove it")
    return count


class Sharing(Model):
    time_slicing: Annotated[int, pydantic.AfterValidator(_time_slices)] | None = None
    """How many pods take turns on each GPU, or on each MIG slice. They share its memory."""
    mig: dict[MigProfile, Annotated[int, pydantic.Field(ge=1, le=7)]] = pydantic.Field(default={})
    """The slices of each GPU, by profile."""
    mig_strategy: Literal["mixed", "single"] = "mixed"
    """`mixed` offers each profile under its own name, and `single` offers one profile as plain GPUs."""

    @pydantic.model_validator(mode="after")
    def _strategy_fits(self) -> Self:
        if self.mig_strategy == "single" and len(self.mig) != 1:
            raise ValueError(f"migStrategy single takes one profile under mig, not {len(self.mig)}; use mixed")
        return self


class Taint(Model):
    key: values.LabelKey
    value: values.LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule"] = "NoSchedule"
    """`NoExecute` is left out: it would evict the runs that are going."""


def _as_kubectl_writes(taint: Any) -> Any:
    match = re.fullmatch(r"([^=:]*)(?:=([^:]*))?(?::(.*))?", taint) if isinstance(taint, str) else None
    return dict(zip(("key", "value", "effect"), match.groups(), strict=True)) if match else taint


WrittenTaint = Annotated[Taint, pydantic.BeforeValidator(_as_kubectl_writes, json_schema_input_type=Taint | str)]
