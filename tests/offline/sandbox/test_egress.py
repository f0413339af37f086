"""What the host says when it cannot give pods the way out that a stack asks for."""

import pytest

from mlyard.errors import MlyardError
from mlyard.sandbox import egress
from mlyard.sandbox.layout import Sandbox


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """A folder with no hub, on a machine that has a slirp4netns and nothing to fetch one with."""
    program = tmp_path / "slirp4netns"
    program.write_text("#!/bin/sh\necho slirp4netns version 1.2.0\n")
    program.chmod(0o755)
    (tmp_path / "tun").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(egress, "_TUN_DEVICE", tmp_path / "tun")
    monkeypatch.setattr(egress, "_PATIENCE_SECONDS", 0.2)
    return Sandbox(tmp_path)


@pytest.mark.parametrize(("missing", "fix"), [("tun", "modprobe tun"), ("slirp4netns", "Put slirp4netns on PATH")])
def test_a_machine_that_lacks_something_gets_a_warning_only_if_pods_are_to_have_a_way_out(
    sandbox, capsys, missing, fix
):
    (sandbox.folder / missing).unlink()
    egress.request(sandbox, wanted=False)
    assert capsys.readouterr().err == ""
    egress.request(sandbox, wanted=True)
    assert fix in capsys.readouterr().err


@pytest.mark.parametrize("wanted", [True, False])
def test_a_hub_from_before_the_gateway_is_left_running_with_a_note_on_how_to_get_one(sandbox, capsys, wanted):
    egress.request(sandbox, wanted)
    egress.confirm(sandbox)
    assert ("mlyard sandbox stop" in capsys.readouterr().err) is wanted


def test_a_way_out_that_stays_open_is_an_error(sandbox):
    sandbox.write("gateway", {"open": True})
    egress.request(sandbox, wanted=False)
    with pytest.raises(MlyardError, match="still have a way out"):
        egress.confirm(sandbox)
