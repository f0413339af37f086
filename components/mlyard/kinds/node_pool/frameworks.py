"""Work out which CUDA an image has, and whether its TensorFlow or PyTorch can use a GPU at all."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mlyard.content.installed import Installed
from mlyard.model import gpus
from mlyard.model.gpus import Version, spelled, version

_CUDA_IN_A_TAG = re.compile(r"(?:nvidia/cuda:|[:_+-]cuda[-_]?)(\d{1,2})\.(\d)|[:_+-]cu(\d{2})(\d)\b")
_TENSORFLOW_IMAGE = re.compile(r"(?:^|/)tensorflow/tensorflow:(\d+\.\d+)([\w.-]*)")
_NGC_IMAGE = re.compile(r"nvcr\.io/nvidia/(?:pytorch|tensorflow|tritonserver|tensorrt|jax):(\d\d\.\d\d)")
_IMAGE_WITHOUT_CUDA = re.compile(r"(?:^|/)(?:python|ubuntu|debian)(?:[:@]|$)")
_TORCH_BUILD = re.compile(r"(?:pytorch\.org/whl/(?:nightly/)?|\+)(?:cpu|cu(\d\d)(\d))\b")
# As in nvidia-cudnn-cu12, cupy-cuda12x and jax[cuda12].
_CUDA_IN_A_PACKAGE = re.compile(r"(?:^|-)cu(?:da)?(1\d)x?\b")
_OTHER_USERS_OF_GPUS = {"torch", "jax", "vllm", "onnxruntime-gpu", "xgboost"}


class Cuda(NamedTuple):
    version: Version
    origin: Literal["stated", "image", "pip"]
    """`stated` is what `cuda:` or a tag says in so many words. mlyard has worked the other two out."""
    source: str = ""


def cuda_in_tag(image: str) -> Cuda | None:
    if (found := _TENSORFLOW_IMAGE.search(image)) and "-gpu" in found[2]:
        built_for = gpus.cuda_of_tensorflow(version(found[1]))
        return Cuda(built_for, "stated", f"TensorFlow {found[1]}") if built_for else None
    if tag := _CUDA_IN_A_TAG.search(image):
        return Cuda(tuple(int(part) for part in tag.groups() if part), "stated")
    return None


def cuda_worked_out(image: Installed) -> Cuda | None:
    if tagged := cuda_in_tag(image.base):
        return tagged._replace(origin="image")
    if (ngc := _NGC_IMAGE.search(image.base)) and (major := gpus.cuda_of_ngc(version(ngc[1]))):
        return Cuda(major, "image", f"NVIDIA's images of {ngc[1]}")
    if _has_tensorflows_cuda(image):
        release = tensorflow_release(image)
        # The extra has installed CUDA 12 in every release but its first, 2.14.
        return Cuda((release and gpus.cuda_of_tensorflow(release)) or (12,), "pip", "tensorflow[and-cuda]")
    if torch := image.packages.get("torch"):
        if build := _torch_build(image):
            return Cuda((int(build[1]), int(build[2])), "pip", "torch") if build[1] else None
        if torch.release and (built_for := gpus.cuda_of_torch(torch.release)):
            return Cuda(built_for, "pip", f"torch {spelled(torch.release)}")
    for name, package in image.packages.items():
        for word in (name, *sorted(package.extras)):
            if found := _CUDA_IN_A_PACKAGE.search(word):
                return Cuda((int(found[1]),), "pip", name)
    return None


def tensorflow_release(image: Installed) -> Version | None:
    package = image.packages.get("tensorflow")
    return (package and package.release) or _tensorflow_of_image(image.base)


def fault_of_the_base(image: Installed) -> str | None:
    """Say why one of TensorFlow's own images would see no GPU."""
    found = _TENSORFLOW_IMAGE.search(image.base)
    if not found or _has_tensorflows_cuda(image) or "cudnn" in image.steps:
        return None
    fix = "build one with `pip install tensorflow[and-cuda]`"
    is_recent = version(found[1]) >= gpus.FIRST_TENSORFLOW_WITH_CUDNN_9
    if "-gpu" not in found[2]:
        return f"{image.base} has no CUDA, so its GPUs would be idle; {fix if is_recent else 'use its -gpu tag'}"
    if is_recent:
        return f"{image.base} is reported to lack the cuDNN 9 that it loads, so its GPUs would be idle; {fix}"
    return None


def fault_of_the_packages(image: Installed) -> str | None:
    """Say why what pip installs would see no GPU."""
    names, idle = image.packages.keys(), "so its GPUs would be idle"
    others = names & _OTHER_USERS_OF_GPUS
    if _has_tensorflows_cuda(image):
        return None
    if others == {"torch"} and (build := _torch_build(image)) and not build[1]:
        return f"it installs PyTorch's build for CPUs, {idle}; install torch from PyPI"
    # Beside another framework, TensorFlow often only reads the data.
    if others:
        return None
    is_plain = bool(_IMAGE_WITHOUT_CUDA.search(image.base))
    if "tensorflow-cpu" in names and (is_plain or "nvidia/cuda:" in image.base):
        return f"it installs tensorflow-cpu, {idle}; install tensorflow[and-cuda]"
    if "tensorflow" in names and is_plain and not re.search("cuda|cudnn", image.steps):
        return f"it installs tensorflow without CUDA's libraries, {idle}; install tensorflow[and-cuda]"
    return None


def faults_on_card(image: Installed, card: gpus.Card) -> Iterator[str]:
    """Say which of the image's libraries have no code for the card."""
    release, capability = tensorflow_release(image), version(card.capability)
    if release and gpus.cuda_of_tensorflow(release):
        too_new = (9,) if release <= (2, 15) else (10,)
        if capability >= too_new:
            yield f"TensorFlow {spelled(release)} has no code for a {card.name}, and may start slowly or fail"
    if card.is_before_turing and _has_a_cudnn_after_volta(image):
        fault = f"pip installs a cuDNN that has no code for a {card.name}, so convolutions would fail"
        yield f"{fault}; also install nvidia-cudnn-cu12=={gpus.LAST_VOLTA_CUDNN}, or use another pool"


def _tensorflow_of_image(image: str) -> Version | None:
    found = _TENSORFLOW_IMAGE.search(image)
    return version(found[1]) if found else None


def _has_tensorflows_cuda(image: Installed) -> bool:
    package = image.packages.get("tensorflow")
    # A lock file has no extras, only the packages that they stand for.
    return package is not None and ("and-cuda" in package.extras or "nvidia-cudnn-cu12" in image.packages)


def _torch_build(image: Installed) -> re.Match[str] | None:
    return _TORCH_BUILD.search(image.packages["torch"].versions) or _TORCH_BUILD.search(image.steps)


def _has_a_cudnn_after_volta(image: Installed) -> bool:
    cudnn = image.packages.get("nvidia-cudnn-cu12")
    if cudnn and cudnn.release:
        return cudnn.release > version(gpus.LAST_VOLTA_CUDNN)[:2]
    if (cudnn and "<" in cudnn.versions) or not _has_tensorflows_cuda(image):
        return False
    if release := tensorflow_release(image):
        return release > gpus.LAST_TENSORFLOW_THAT_PINS_CUDNN
    # With no upper bound, pip takes the newest TensorFlow.
    return "<" not in image.packages["tensorflow"].versions
