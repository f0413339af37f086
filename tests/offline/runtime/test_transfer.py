"""Both ends of `mlyard cp`, joined by a buffer."""

import io
import json
import os
import stat
import subprocess
import sys

import pytest

from mlyard.runtime import transfer
from support.files import Files


def packed(source, progress=lambda *_: None):
    stream = io.BytesIO()
    transfer.send(source, transfer.name_of(str(source)), stream, progress)
    return stream.getvalue()


def unpack(stream, destination, **options):
    return transfer.receive(io.BytesIO(stream), str(destination), lambda *_: None, **options)


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def model(tmp_path):
    files = Files(tmp_path / "model")
    files.write("a", b"first")
    files.write("sub/b", b"second\n")
    return files.root


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_a_folder_arrives_with_its_empty_folders_programs_and_inner_links(model, out):
    (model / "empty").mkdir()
    (model / "a").chmod(0o700)
    (model / "sub/latest").symlink_to(model / "a")
    (model / "away").symlink_to(out)
    os.mkfifo(model / "pipe")
    done = unpack(packed(model), out)
    assert tree(out / "model") == ["a", "empty", "sub", "sub/b", "sub/latest"]
    assert str((out / "model/sub/latest").readlink()) == "../a"
    assert [os.access(out / "model" / name, os.X_OK) for name in ("a", "sub/b")] == [True, False]
    assert (done.files, done.size, [each.split()[0] for each in done.warnings]) == (2, 12, ["away", "pipe"])


@pytest.mark.parametrize(
    ("source", "destination", "made"),
    [
        ("model/a", "", ["a"]),
        ("model/a", "/x/y", ["x", "x/y"]),
        ("model/a", "/x/", ["x", "x/a"]),
        ("model/sub/", "", ["sub", "sub/b"]),
        ("model/sub", "/x", ["x", "x/b"]),
        ("model/sub/.", "", ["b"]),
    ],
)
def test_the_destination_is_chosen_as_cp_chooses_it(model, out, source, destination, made):
    stream = io.BytesIO()
    transfer.send(model.parent / source, transfer.name_of(source), stream, lambda *_: None)
    unpack(stream.getvalue(), f"{out}{destination}")
    assert tree(out) == made


def test_a_copy_cut_at_any_byte_changes_nothing_and_a_whole_one_merges(model, out):
    Files(out).write("model/a", b"old")
    Files(out).write("model/kept", b"kept")
    stream = packed(model)
    for length in range(len(stream) - 1):
        with pytest.raises(transfer.BrokenStreamError):
            unpack(stream[:length], out)
        assert (tree(out), (out / "model/a").read_bytes()) == (["model", "model/a", "model/kept"], b"old")
    unpack(stream, out)
    assert (tree(out / "model"), (out / "model/a").read_bytes()) == (["a", "kept", "sub", "sub/b"], b"first")


def test_a_file_has_its_name_nowhere_until_it_is_whole(model, out):
    names = []
    transfer.receive(io.BytesIO(packed(model / "a")), str(out), lambda *_: names.extend(tree(out)))
    assert [name.rpartition("/")[2] for name in names[1:]] == ["incomplete"]


def a_file(path):
    return {"type": "file", "path": path, "size": 0, "is_executable": False}


def a_link(path, target):
    return {"type": "link", "path": path, "target": target}


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("..", [a_file("x")]),
        ("../x", []),
        ("in", [a_file("../x")]),
        ("in", [a_file("../../x")]),
        ("in", [a_file("{out}/x")]),
        ("in", [a_link("up", "../..")]),
        ("in", [a_link("here", "."), a_link("up", "here/..")]),
        ("in", [a_link("here", "."), a_file("here/x")]),
    ],
)
def test_a_stream_cannot_write_outside_its_destination(out, name, entries):
    lines = [{"name": name, "size": 0, "is_folder": True}, {"type": "folder", "path": "."}, *entries, {"type": "end"}]
    with pytest.raises(transfer.TransferError, match="leads out"):
        unpack("\n".join(map(json.dumps, lines)).replace("{out}", str(out)).encode(), out)
    assert tree(out.parent) == ["out"]


def test_a_link_at_the_destination_is_not_written_through(model, out, tmp_path):
    elsewhere = Files(tmp_path / "elsewhere").write("a", b"mine").parent
    (out / "model").mkdir()
    (out / "model/a").symlink_to(elsewhere / "a")
    (out / "model/sub").symlink_to(elsewhere)
    with pytest.raises(FileExistsError, match="choose another destination"):
        unpack(packed(model), out)
    assert (out / "model/a").is_symlink()
    (out / "model/sub").unlink()
    unpack(packed(model), out)
    assert (tree(elsewhere), (elsewhere / "a").read_bytes()) == (["a"], b"mine")


def test_files_that_a_job_changes_during_the_copy_are_named(model, out):
    def change(*_):
        (model / "a").write_bytes(b"first, and more")
        (model / "sub/b").unlink(missing_ok=True)

    assert unpack(packed(model, change), out).warnings == [
        "a was being written during the copy, so it may be incomplete",
        "sub/b was left out: it was deleted during the copy",
    ]


def test_on_a_volume_a_copy_is_as_open_as_the_folder_above(model, out):
    out.chmod(0o777)
    unpack(packed(model), f"{out}/new/", inherit=True)
    modes = [stat.S_IMODE((out / path).stat().st_mode) for path in ("new", "new/model/sub", "new/model/a")]
    assert modes == [0o777, 0o777, 0o666]


@pytest.mark.parametrize("action", ["list", "send", "receive"])
def test_the_pods_end_follows_no_link_out_of_the_volume(model, out, action):
    (out / "away").symlink_to(model)
    request = {"action": action, "volume": str(out), "inside": "", "name": "data", "path": "away/sub"}
    command = [sys.executable, transfer.__file__, json.dumps(request)]
    done = subprocess.run(command, input=packed(model / "a"), capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"data:away/sub is a link that leads out of the volume\n")


@pytest.mark.parametrize(
    "arguments",
    [("cp", "a", "b"), ("cp", "a:x", "b:y"), ("cp", "a:../x", "."), ("cp", ".", "a:", "--run=1"), ("ls", "./a:b")],
)
def test_wrong_usage_is_refused_before_any_cluster_is_asked(repo, mlyard, arguments):
    assert "Invalid value" in mlyard(*arguments, cwd=repo.root, code=2).stderr
