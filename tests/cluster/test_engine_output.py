"""What an update shows and logs, on the real Pulumi and provider. These tests need no sandbox."""

import os
import textwrap

import pytest

from mlyard.errors import MlyardError
from mlyard.infra.engine import Engine, plans
from mlyard.repo import Repository
from mlyard.tools import progress
from support.files import Files

SECRET = "hush-0123456789"
PROGRAM = """
import pulumi, pulumi_kubernetes as kubernetes
provider = kubernetes.Provider("files", kubeconfig=pulumi.Output.from_input(None), render_yaml_to_directory="rendered")
files = pulumi.ResourceOptions(provider=provider)
image = pulumi.ComponentResource("mlyard:index:Image", "mnist:0123")
"""


@pytest.fixture
def update(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    repo = Files(tmp_path / "demo").init()
    monkeypatch.chdir(repo.root)

    def run(program, *flags, plan=None):
        repo.write("__main__.py", PROGRAM + textwrap.dedent(program))
        engine = Engine(Repository(repo.root).stack("local"))
        engine.select()
        engine.quietly("config", "set", "--secret", "token", SECRET)
        return engine.run("up", "--yes", "--skip-preview", *flags, stage=progress.Stage("Deploying"), plan=plan)

    run.logs, run.repo = repo.root / ".mlyard/logs/local", repo
    return run


def test_only_lines_to_keep_and_warnings_are_shown_and_the_log_has_the_rest_but_no_secret(update, capfd):
    summary = update("""
        token = pulumi.Config().require_secret("token")
        kubernetes.core.v1.Secret("token", string_data={"token": token}, opts=files)
        pulumi.log.info("step 1 of 2", image, ephemeral=True)
        pulumi.log.info("built in 3 s", image)
        token.apply(lambda value: pulumi.log.warn(f"careless with {value}"))
    """)
    shown = capfd.readouterr()
    # The provider also warns that it renders the Secret to a file.
    lines = sorted(each for each in shown.err.splitlines() if not each.startswith("warning: Secret token: rendered"))
    assert lines == ["Image mnist: built in 3 s", "warning: careless with [secret]"]
    [log] = update.logs.iterdir()
    assert (summary, shown.out, "step 1 of 2" in log.read_text()) == ("1 created", "", True)
    assert SECRET not in log.read_text()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("raise pulumi.RunError('the disk is full')", "the disk is full"),
        ("{}['size']", "The program failed: KeyError: 'size'"),
        (
            "kubernetes.helm.v3.Release('kueue', chart='./missing', opts=files).name.apply(print)",
            'path "./missing" not found; check the chart name and repository configuration.',
        ),
    ],
    ids=["message", "crash", "resource"],
)
def test_a_failure_names_the_log_and_ends_with_its_cause(update, capfd, program, cause):
    with pytest.raises(MlyardError) as raised:
        update(program)
    first, last = str(raised.value).splitlines()
    assert (".mlyard/logs/local/pulumi.log" in first, last.endswith(cause), capfd.readouterr().err) == (True, True, "")


@pytest.mark.parametrize(
    ("is_whole", "cause"),
    [
        (True, 'Stack local runs on the sandbox. First run: eval "$(mlyard env)"'),
        (False, "The program failed: EOFError: Ran out of input"),
    ],
    ids=["message", "crash"],
)
def test_a_plan_runs_in_place_of_the_program_and_fails_in_the_same_way(update, capfd, monkeypatch, is_whole, cause):
    monkeypatch.delenv("MLYARD_SANDBOX_IMAGES", raising=False)
    _, plan = plans.Plan(update.repo.resolve(), {}, "claim", None).for_pulumi()
    if not is_whole:
        plan.write_bytes(b"")
    with pytest.raises(MlyardError) as raised:
        update("raise pulumi.RunError('this is the program of the repository')", plan=plan)
    assert (str(raised.value).splitlines()[1:], capfd.readouterr().err) == ([cause], "")
