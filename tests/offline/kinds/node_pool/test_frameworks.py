import pytest

from mlyard.repo import Repository, submitted
from support import CHECKOUT
from support.files import job, pool, volume

PYTHON = "FROM python:3.11-slim\n"
AND_CUDA = '"tensorflow[and-cuda]==2.22.0"'


@pytest.fixture
def repo(repo):
    repo.set_stack(cluster={"context": "c", "singleNode": True}, registry={"url": "a.io"})
    return repo


def warnings(repo, image, model="T4", driver="580.65.06"):
    gpu = {"model": model, "perNode": 1, "driverVersion": driver}
    repo.put(pool(gpu=gpu), volume(), job(image=image, workers={"gpus": 1}, volumes={"/d": "data"}))
    assert repo.errors() == []
    return "\n".join(each.message for each in repo.problems())


def of_dockerfile(repo, text, args=None, **pool):
    repo.write("apps/train/docker/Dockerfile", text)
    return warnings(repo, {"build": "docker", "args": args}, **pool)


@pytest.mark.parametrize(
    ("dockerfile", "args", "cuda"),
    [
        ("ARG V=12.4.1\nFROM nvidia/cuda:${V}-base", {}, "12.4"),
        ("ARG V=11.4.3\nFROM nvidia/cuda:$V-base", {"V": "12.6.0"}, "12.6"),
        ("ARG V\nFROM nvidia/cuda:${V:-12.1.0}-base", {}, "12.1"),
        ('ARG V="12.2.0" B=a\nFROM nvidia/cuda:$V AS a\nARG V=11.4.3\nFROM $B', {}, "12.2"),
        (f"{PYTHON}RUN pip install --no-cache-dir {AND_CUDA}", {}, "12.5 (tensorflow[and-cuda])"),
        (f'{PYTHON}ARG TF=six\nRUN pip install "$TF" && true', {"TF": "tensorflow[and-cuda]"}, "12 (tensorflow"),
        (f"{PYTHON}RUN <<END\nset -e\npip3 install \\\n torch==2.6.0\nEND\n", {}, "12.4 (torch 2.6)"),
        (f'{PYTHON}RUN ["pip", "install", "torch==2.6.0+cu126"]', {}, "12.6 (torch)"),
        (f"{PYTHON}RUN uv pip install torch --index-url https://download.pytorch.org/whl/cu121", {}, "12.1 (torch)"),
        (f"{PYTHON}RUN python -m pip install 'jax[cuda12]>=0.5'", {}, "12 (jax)"),
    ],
)
def test_cuda_is_found_in_build_arguments_and_in_what_pip_installs(repo, dockerfile, args, cuda):
    assert of_dockerfile(repo, dockerfile, args) == ""
    warning = of_dockerfile(repo, dockerfile, args, driver="470.82.01")
    assert warning.startswith(f"CUDA {cuda}")
    assert "needs driver 525.60.13" in warning


def test_cuda_from_pip_needs_only_the_floor_driver(repo):
    assert of_dockerfile(repo, f"{PYTHON}RUN pip install {AND_CUDA}", driver="535.54.03") == ""


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        (AND_CUDA, "tensorflow_cpu==2.22.0", "installs tensorflow-cpu"),
        ("tensorflow-cpu torch", "tensorflow-cpu", "installs tensorflow-cpu"),
        ("tensorflow && apt-get install cudnn9-cuda-12", "tensorflow==2.22.0", "tensorflow without CUDA"),
        ("torch", "torch --index-url=https://download.pytorch.org/whl/cpu", "PyTorch's build for CPUs"),
    ],
)
def test_a_framework_that_cannot_use_a_gpu_is_warned_of_only_on_real_ones(repo, good, bad, expected):
    assert of_dockerfile(repo, f"{PYTHON}RUN pip install {good}") == ""
    assert expected in of_dockerfile(repo, f"{PYTHON}RUN pip install {bad}")
    repo.set_stack(cluster=None)
    assert repo.problems() == []


def test_a_stage_that_is_only_copied_from_installs_nothing(repo):
    assert of_dockerfile(repo, f"FROM python AS a\nRUN pip install tensorflow-cpu\n{PYTHON}COPY --from=a /m /m") == ""


@pytest.mark.parametrize(
    ("packages", "is_too_new"),
    [
        (AND_CUDA, True),
        ("tensorflow[and-cuda]", True),
        ("nvidia-cudnn-cu12==9.11.0.98", True),
        (f"{AND_CUDA} nvidia-cudnn-cu12==9.10.2.21", False),
        (f"{AND_CUDA} 'nvidia-cudnn-cu12<9.11'", False),
        ("tensorflow[and-cuda]==2.19.1", False),
    ],
)
def test_a_cudnn_that_has_dropped_the_v100_is_warned_of(repo, packages, is_too_new):
    dockerfile = f"{PYTHON}RUN pip install {packages}"
    assert of_dockerfile(repo, dockerfile) == ""
    assert ("nvidia-cudnn-cu12==9.10.2.21" in of_dockerfile(repo, dockerfile, model="V100")) == is_too_new


def test_requirements_files_are_read_with_those_that_they_include(repo):
    repo.write("apps/train/docker/requirements.txt", "-r base.txt\n# torch\n")
    repo.write("apps/train/docker/base.txt", "-r requirements.txt\ntensorflow-cpu == 2.22.0 ; python_version > '3'\n")
    assert "tensorflow-cpu" in of_dockerfile(repo, f"{PYTHON}COPY . /src\nRUN pip install -r /src/requirements.txt")
    assert "tensorflow-cpu" in warnings(repo, {"python": "3.11", "requirements": "docker/base.txt"})


def test_a_lock_file_gives_the_cudnn(repo):
    locked = {"tensorflow": "2.22.0", "nvidia-cudnn-cu12": "9.29.0.40"}
    repo.write("apps/train/env/pyproject.toml", "[project]\n")
    repo.write(
        "apps/train/env/uv.lock", "".join(f'[[package]]\nname="{k}"\nversion="{v}"\n' for k, v in locked.items())
    )
    image = {"python": "3.11", "requirements": "env/pyproject.toml"}
    assert "no code for a V100" in warnings(repo, image, "V100")


def test_tensorflows_gpu_images_are_warned_of_from_2_18_unless_they_are_mended(repo):
    assert warnings(repo, "tensorflow/tensorflow:2.17.0-gpu") == ""
    assert "cuDNN 9" in warnings(repo, "tensorflow/tensorflow:2.18.0-gpu-jupyter")
    assert of_dockerfile(repo, "FROM tensorflow/tensorflow:2.21.0-gpu\nRUN pip install tensorflow[and-cuda]") == ""


def test_submit_defaults_to_an_image_that_can_use_the_gpus(repo):
    repo.put(pool(), volume())
    repository, fields = Repository(repo.root), {"workers": {"gpus": 1}, "volumes": {"/d": "data"}}
    entry = submitted.entry_for(repository, "local", str(repo.root / "apps/train/train.py"), None, fields)
    stack = submitted.resolve(repository, "local", entry)
    assert (stack.specs["train"].spec.image, stack.warnings) == ("tensorflow/tensorflow:2.17.0-gpu", ())


def test_the_examples_fit_the_cards_that_their_stacks_give_them():
    assert Repository(CHECKOUT).problems() == []
