import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mlyard.kinds.model_server.programs import fetch
from support.serving import COMMIT, HUB, fill_hub
from support.yard import eventually

LARGE = "x" * 100_000


@pytest.fixture
def hub(tmp_path):
    folder = tmp_path / "hub"
    fill_hub(folder, {"org/llm/config.json": "{}", "org/llm/onnx/model.onnx": "other", "org/private/weights": "w"})
    with subprocess.Popen([sys.executable, "-c", HUB, "0", folder], stdout=subprocess.PIPE, text=True) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.stdout.readline().strip()}"
        yield server
        server.kill()


class Pod:
    """Runs the program as a pod would: from a folder of its own, with the cache beside it."""

    def __init__(self, folder, hub):
        self.cache, self.programs = folder / "cache", folder / "programs"
        self.model = self.cache / "key"
        self.cache.mkdir()
        self.programs.mkdir()
        shutil.copy(fetch.__file__, self.programs)
        self.env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        # A Python that was moved after its build finds its own library only through this.
        self.env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")

    def start(self, store="org/llm", revision=None, path=".", include=(), stalled=120, **env):
        wanted = fetch.Download("hf", store, revision, path, include, "key", "chat-cache")
        request = {"name": "it", "root": str(self.cache), "folder": "key", "download": wanted._asdict()}
        program = f"import fetch; fetch.STALLED_SECONDS = {stalled}; fetch.main()"
        command = [sys.executable, "-c", program, json.dumps(request)]
        return subprocess.Popen(command, cwd=self.programs, env=self.env | env, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        said = process.communicate(timeout=120)[0]
        assert process.returncode == code, said
        return said.splitlines()[-1]

    def files(self):
        return {str(each.relative_to(self.model)) for each in self.model.rglob("*") if each.is_file()} - {fetch.RECORD}


@pytest.fixture
def pod(tmp_path, hub):
    return Pod(tmp_path, hub)


def downloads(hub):
    return (hub.folder / "requests").read_text().split() if (hub.folder / "requests").exists() else []


def test_a_second_start_asks_nobody_and_keeps_the_model(pod, hub):
    assert pod.run(include=["*.json"]) == COMMIT
    assert pod.files() == {"config.json"}
    hub.kill()
    assert pod.run(include=["*.json"]) == COMMIT


def test_two_at_once_download_once_and_a_kill_leaves_no_model(pod, hub):
    fill_hub(hub.folder, {"org/llm/stalls": LARGE})
    first = pod.start()
    eventually(lambda: "stalls" in downloads(hub) and list(pod.cache.glob("*/config.json")))
    second, third = pod.start(), pod.start()
    first.kill()
    first.communicate()
    assert not pod.model.exists()
    (hub.folder / "go").touch()
    assert [each.communicate()[0].split()[-1] for each in (second, third)] == [COMMIT, COMMIT]
    assert (pod.model / "stalls").read_text() == LARGE
    assert (downloads(hub).count("stalls"), downloads(hub).count("config.json")) == (2, 1)


def test_a_stall_ends_and_the_next_try_mixes_no_revisions(pod, hub):
    fill_hub(hub.folder, {"org/llm/stalls": LARGE})
    assert "has stalled" in pod.run(stalled=1, code=1)
    assert not pod.model.exists()
    fill_hub(hub.folder, {"org/llm/config.json": "[]", "go": ""}, "2" * 40)
    assert pod.run() == "2" * 40
    assert (pod.model / "config.json").read_text() == "[]"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"store": "org/typo"}, "the hub has no such model"),
        ({"store": "org/private"}, "if it is private, add `env: {HF_TOKEN"),
        ({"revision": "v9"}, "the hub has no revision v9"),
        ({"path": "model.gguf"}, "no such file or folder"),
        ({"HF_TOKEN": "hf_secret"}, "the hub refuses the token in HF_TOKEN"),
    ],
)
def test_each_fault_has_its_cause(pod, given, cause):
    said = pod.run(**given, code=1)
    assert cause in said
    assert "hf_secret" not in said
    assert not pod.model.exists()


def test_a_full_cache_is_named_and_growing_it_is_enough(pod, hub):
    fill_hub(hub.folder, {"org/private/weights": LARGE})
    (pod.programs / "cache-size").write_text("50000")
    assert "grow it with `size` on the Volume chat-cache" in pod.run("org/private", HF_TOKEN="right", code=1)
    assert not downloads(hub)
    (pod.programs / "cache-size").write_text("200000")
    pod.run("org/private", HF_TOKEN="right")
    assert pod.files() == {"weights"}


def test_a_disk_that_fills_up_midway_is_a_full_cache():
    wanted = fetch.Download("hf", "org/llm", None, ".", [], "key", "chat-cache")
    assert "the cache is full" in fetch.explain(OSError(28, os.strerror(28)), wanted)


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        ("q4", ["q4/a-00001-of-00002.gguf", "q4/a-00002-of-00002.gguf"]),
        ("q4/a-00001-of-00002.gguf", ["q4/a-00001-of-00002.gguf", "q4/a-00002-of-00002.gguf"]),
        ("b.gguf", ["b.gguf"]),
    ],
)
def test_a_path_takes_its_folder_or_all_parts_of_its_file(path, wanted):
    names = ["q4/a-00001-of-00002.gguf", "q4/a-00002-of-00002.gguf", "q40/a.gguf", "b.gguf", "b-gguf", "b.gguf.old"]
    assert list(filter(fetch.Download("s3", "bucket", None, path, [], "key", "cache").wants, names)) == wanted


def test_llama_cpp_gets_a_link_to_the_only_gguf(tmp_path):
    link = [str(tmp_path / "link"), "/model"]
    fill_hub(tmp_path / "model", {"a.gguf": ""})
    fetch.check(tmp_path / "model", None, link)
    assert Path(link[0]).readlink() == Path("/model/a.gguf")
    fill_hub(tmp_path / "model", {"b.gguf": ""})
    with pytest.raises(fetch.NoModelError, match=r"it has a\.gguf, b\.gguf; name one"):
        fetch.check(tmp_path / "model", None, link)
    with pytest.raises(fetch.NoModelError, match="it is a file"):
        fetch.check(tmp_path / "model/a.gguf", None, None)
