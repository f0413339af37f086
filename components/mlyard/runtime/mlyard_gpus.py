"""Check that a program's framework sees the pod's GPUs. Without them, it would train on the CPU and succeed."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

_SECONDS_TO_COUNT = 300
_LINES_SHOWN = 6

# Each sets `count`, and leaves the reason for a low one on standard error.
_COUNTERS = {
    "tensorflow": """
import tensorflow as tf
if not tf.test.is_built_with_cuda():
    print("This TensorFlow is built without CUDA; install tensorflow[and-cuda].", file=sys.stderr)
count = len(tf.config.experimental.list_physical_devices("GPU"))
""",
    # `device_count` alone may ask NVML, which also counts cards whose driver is too old for this PyTorch.
    "torch": """
import torch
try:
    torch.cuda.init()
    count = torch.cuda.device_count()
except (AssertionError, RuntimeError) as error:
    print(error, file=sys.stderr)
    count = 0
""",
}
_IMPORTS_THAT_MEAN = {
    "tensorflow": {"tensorflow", "tf_keras", "keras", "transformers"},
    "torch": {"torch", "torchvision", "lightning", "pytorch_lightning", "keras", "transformers"},
}
# Beside one of these, a framework that is built for the CPU may only be loading the data.
_OTHER_GPU_LIBRARIES = {
    *("jax", "flax", "cupy", "numba", "pycuda", "cuda", "cudf", "cuml", "onnxruntime", "tensorrt"),
    *("xgboost", "lightgbm", "catboost", "paddle", "mxnet", "faiss", "llama_cpp", "ctranslate2"),
}
_CAUSE = re.compile(r"cuda|cuinit|driver|nvidia|dlopen|dynamic library", re.IGNORECASE)
# TensorFlow prints these with working GPUs too, or as the trace of an error.
_NOISE = re.compile(r"Successfully opened|Unable to register cu|tensorrt|libnvinfer|\.cc:\d+$", re.IGNORECASE)


class Count(NamedTuple):
    gpus: int
    said: str


def fault(imported: set[str]) -> str | None:
    """Say why a program with these imports cannot use the GPUs that it holds. In doubt, it may start."""
    wanted = _not_hidden(int(os.environ.get("MLYARD_CHECK_GPUS", "0")))
    if not wanted or "MLYARD_SIMULATED_GPUS" in os.environ or imported & _OTHER_GPU_LIBRARIES:
        return None
    # Keras 3 may be set to run on JAX, which the program then need not import.
    if "keras" in imported and importlib.util.find_spec("jax"):
        return None
    lines = []
    for framework, names in _IMPORTS_THAT_MEAN.items():
        if not (imported & names and importlib.util.find_spec(framework)):
            continue
        count = _count(framework)
        if count is None or count.gpus >= wanted:
            return None
        lines += [f"{framework} sees {count.gpus} of the task's {wanted} GPUs:", *_causes(count.said)]
    if not lines:
        return None
    fix = "Use an image whose CUDA libraries suit its framework and the node's driver, or set `checkGpus: false`."
    return "\n".join([*lines, fix])


def imports_of_command(arguments: list[str]) -> set[str]:
    """Return the packages that `python ARGUMENT...` imports. With no arguments, the task is a TensorFlow server."""
    if not arguments:
        return {"tensorflow"}
    folders = [Path(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if arguments[0] != "-m":
        return imports_of([Path(arguments[0])], [Path(arguments[0]).parent, *folders])
    module = arguments[1]
    if module == "torch.distributed.run":
        return imports_of_command(arguments[2:])
    # The module may be installed in the image, so it is looked for wherever Python looks.
    starts = list(_files_of(f"{module}.__main__", [Path(), *map(Path, sys.path)]))
    return imports_of(starts, [Path(), *folders])


def imports_of(starts: list[Path], folders: list[Path]) -> set[str]:
    """Return the packages that these files import, themselves or through modules in the folders. Nothing is run."""
    waiting, seen, packages = list(starts), set(), set()
    while waiting:
        file = waiting.pop().resolve()
        if file in seen:
            continue
        seen.add(file)
        for level, name in _import_statements(file):
            if level:
                waiting += _files_of(name, list(file.parents)[level - 1 : level])
            else:
                packages.add(name.partition(".")[0])
                waiting += _files_of(name, folders)
    return packages


def _import_statements(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the number of leading dots, and the name, of all that the file may import."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + each.name) for each in node.names)


def _files_of(module: str, folders: list[Path]) -> Iterator[Path]:
    """Yield the file of a module, and those of the packages that it is in."""
    for path in folders:
        for part in module.split("."):
            path = path / part
            # Unlike Path's, this `isfile` does not raise for a folder that the user may not read.
            yield from filter(os.path.isfile, (path / "__init__.py", path.with_name(f"{part}.py")))


def _not_hidden(held: int) -> int:
    """Return how many GPUs CUDA_VISIBLE_DEVICES leaves. CUDA stops reading at an entry such as -1."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return held
    shown = 0
    for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
        if not re.match(r"\s*(\d|GPU-|MIG-)", entry):
            break
        shown += 1
    return min(shown, held)


def _count(framework: str) -> Count | None:
    """Count in a child, since CUDA can be set up only once in a process. Return None if the child gave no answer."""
    script = f"import sys\n{_COUNTERS[framework]}\nprint('GPUs:', count)"
    # TensorFlow names the library that it cannot load only in its verbose log.
    env = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    try:
        child = subprocess.run(
            [sys.executable, "-c", script],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS_TO_COUNT,
        )
    except subprocess.TimeoutExpired:
        return None
    found = re.search(r"GPUs: (\d+)$", child.stdout, re.MULTILINE)
    return Count(int(found[1]), child.stderr) if found else None


def _causes(said: str) -> list[str]:
    lines = [line for line in said.splitlines() if _CAUSE.search(line) and not _NOISE.search(line)]
    # Without TensorFlow's time and source file, more of it fits in the pod's termination message.
    causes = list(dict.fromkeys(re.sub(r"^.*?\.cc:\d+\] ", "", line)[:250] for line in lines))
    return [f"  {each}" for each in causes[-_LINES_SHOWN:] or ["It gave no reason."]]
