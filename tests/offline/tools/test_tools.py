import functools
import hashlib
import http.server
import io
import os
import subprocess
import sys
import tarfile
import threading

import pytest

from mlyard.errors import MlyardError
from mlyard.tools import cache, catalog, pin_checksums, process, sources
from mlyard.tools.sources import Release
from mlyard.tools.tool import Tool, install_all
from support.files import Files

SCRIPT = b"#!/bin/sh\necho released 2.0\n"


@pytest.fixture
def releases(tmp_path):
    files, packed = Files(tmp_path / "releases"), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("demo-2.0/bin/demo")
        member.size, member.mode = len(SCRIPT), 0o755
        archive.addfile(member, io.BytesIO(SCRIPT))
    files.write("demo.tar.gz", packed.getvalue())
    files.write("SUMS", f"{'0' * 64}  old-demo.tar.gz\n{hashlib.sha256(packed.getvalue()).hexdigest()} *demo.tar.gz\n")
    files.write("demo", SCRIPT)
    files.write("demo.sha256", hashlib.sha256(SCRIPT).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=files.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        files.url = f"http://127.0.0.1:{server.server_port}"
        yield files
        server.shutdown()


def demo(*sources):
    return Tool("demo", "2.0", ("demo",), sources, on_machine=r" 2\.")


@pytest.mark.parametrize("names", [("demo.tar.gz", "SUMS"), ("{program}", "demo.sha256")])
def test_a_release_is_checked_installed_and_then_cached(releases, names):
    tool = demo(Release(*(f"{releases.url}/{name}" for name in names)))
    assert process.run(tool.program) == "released 2.0\n"
    assert process.run(demo().program) == "released 2.0\n"


def test_a_download_that_fails_its_checksum_is_never_used(releases):
    releases.write("demo", SCRIPT + b"echo changed")
    tool = demo(Release(f"{releases.url}/demo"))
    with pytest.raises(MlyardError, match="does not match its checksum"):
        tool.install()
    assert not tool.is_cached


def test_once_pinned_a_release_that_is_replaced_along_with_its_checksum_is_refused(releases, tmp_path, monkeypatch):
    release = Release(f"{releases.url}/demo")
    monkeypatch.setattr(sources, "PINS", Files(tmp_path).write("pins.json", "{}"))
    monkeypatch.setattr(pin_checksums, "downloads", lambda: [(release, release.url)])
    pin_checksums.main()
    releases.write("demo", SCRIPT + b"echo changed")
    releases.write("demo.sha256", hashlib.sha256(SCRIPT + b"echo changed").hexdigest())
    pin_checksums.main()
    with pytest.raises(MlyardError, match="does not match its checksum"):
        demo(release).install()
    releases.write("demo", SCRIPT)
    assert process.run(demo(release).program) == "released 2.0\n"


def test_the_releases_to_pin_are_those_of_all_four_platforms():
    code = "from mlyard.tools import pin_checksums as p; print(*(url for _, url in p.downloads()))"
    urls = set(process.run(sys.executable, "-c", code).split())
    assert {url.split("/bin/")[1] for url in urls if url.endswith("/kubectl")} == {
        f"{system}/{architecture}/kubectl" for system in ("linux", "darwin") for architecture in ("amd64", "arm64")
    }
    assert set(catalog.PULUMI.sources[0].downloads(["pulumi"])) <= urls


def test_several_tools_are_fetched_at_once_and_leave_one_line(capsys):
    together = threading.Barrier(2, timeout=30)

    class Meeting:
        def install(self, programs, folder):
            together.wait()
            (folder / "bin" / programs[0]).touch()

    tools = [Tool(name, "1", (name,), (Meeting(),), on_machine=None) for name in ("one", "two")]
    install_all(tools)
    install_all(tools)
    assert all(tool.is_cached for tool in tools)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_scratch_folder_goes_with_its_last_user_but_stays_for_a_retry():
    (downloads := cache.scratch() / "go-modules").mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt), cache.scratch_kept():
        raise KeyboardInterrupt
    with cache.scratch_kept():
        with cache.scratch_kept():
            pass
        assert downloads.exists()
    assert not downloads.exists()


def test_a_command_ends_only_once_the_scratch_folder_and_what_an_earlier_one_left_are_deleted():
    for folder in (cache.scratch(), cache.root() / "discarded-earlier"):
        Files(folder).write("go-build/package", "compiled")
    process.run(sys.executable, "-c", "from mlyard.tools import cache\nwith cache.scratch_kept(): pass")
    assert [each.name for each in cache.root().iterdir()] == ["scratch.lock"]


def test_the_programs_of_a_package_that_are_named_as_unused_are_deleted(tmp_path, monkeypatch):
    unpack = 'until [ "$1" = --prefix ]; do shift; done; mkdir -p "$2/bin"; cd "$2/bin"; touch demo demo-old helper'
    (micromamba := Files(tmp_path).write("bin/micromamba", f"#!/bin/sh\n{unpack}\n")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{micromamba.parent}{os.pathsep}{os.environ['PATH']}")
    folder = demo(sources.Conda(("demo",), unused=("demo-*",))).install()
    assert {each.name for each in (folder / "files/bin").iterdir()} == {"demo", "helper"}


def test_the_next_source_gets_its_turn_and_all_reasons_are_given(releases):
    gone, unlisted = Release(f"{releases.url}/gone"), Release(f"{releases.url}/demo", f"{releases.url}/SUMS")
    with pytest.raises(MlyardError, match=r"(?s)gone.*no checksum is published.*Put demo on PATH"):
        demo(gone, unlisted).install()
    assert demo(gone, Release(f"{releases.url}/demo")).program.exists()


def test_packages_only_downloads_no_release(releases, monkeypatch):
    monkeypatch.setenv("MLYARD_PACKAGES_ONLY", "1")
    with pytest.raises(MlyardError, match="Cannot get demo"):
        demo(Release(f"{releases.url}/demo")).install()


@pytest.mark.parametrize(("version", "used"), [("2.1", "own 2.1\n"), ("1.0", "released 2.0\n")])
def test_the_machines_copy_is_used_while_it_is_there_and_new_enough(releases, tmp_path, monkeypatch, version, used):
    own = Files(tmp_path).write("bin/demo", f"#!/bin/sh\necho own {version}\n")
    own.chmod(0o755)
    monkeypatch.setenv("PATH", f"{own.parent}{os.pathsep}{os.environ['PATH']}")
    tool = demo(Release(f"{releases.url}/demo"))
    assert subprocess.check_output([tool.program], text=True) == used
    own.unlink()
    assert process.run(tool.program) == "released 2.0\n"


def test_an_interrupted_install_starts_afresh():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.once("entry", interrupted)
    assert not (cache.once("entry", lambda folder: None) / "half").exists()
