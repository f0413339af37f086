"""`mlyard reconcile` with a real Git server, the real engine and a real API server. No pod ever starts here."""

import base64
import json
import subprocess

import pytest

from mlyard.api import resources
from mlyard.cluster import following
from mlyard.infra.engine import turns
from mlyard.model.source import Source
from mlyard.reconciler.branch import Branch
from mlyard.tools import catalog
from support import api_server, crashing, gitea, webhook
from support.files import app, job, volume
from support.registry import registry
from support.yard import Yard, eventually

NAMESPACE, STACK = "mlyard-team", "--stack=team"


class Team(Yard):
    """Has a stack that follows `main` of a Gitea."""

    def __init__(self, home, server, host, notices):
        super().__init__(home)
        self.cluster, self.host, self.notices = server.api(), host, notices
        (home / "state").mkdir()
        self.env |= {"KUBECONFIG": str(server.kubeconfig), "PULUMI_BACKEND_URL": f"file://{home}/state"}
        self.env |= {"PULUMI_CONFIG_PASSPHRASE": "a passphrase", "MLYARD_GIT_TOKEN": host.token}
        self.env.pop("GIT_SSL_CAINFO", None)
        self.init()
        cluster = {"context": "admin", "platform": False, "gpus": "none", "singleNode": True}
        self.set_stack("team", cluster=cluster, registry={"url": "127.0.0.1:1/team"}, notify=notices.url)
        self.set_source()
        self.put(volume())
        self.commit()
        host.hold(self)
        host.push(self)
        self.mlyard("up", STACK)
        self.push()
        self.reconcile()

    def set_source(self, **more):
        source = {"git": self.host.url, "host": "gitea", "certificate": self.host.certificate, "interval": "1s"}
        self.set_stack("team", source=source | {"inCluster": False} | more)

    def push(self, *options):
        self.commit()
        return self.host.push(self, *options)

    def reconcile(self, code=0):
        return self.mlyard("reconcile", "--once", STACK, code=code).text

    def following(self):
        return following.read(self.cluster, NAMESPACE)

    def volumes(self):
        return {each["metadata"]["name"] for each in self.cluster.list("PersistentVolumeClaim", NAMESPACE)}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    home = tmp_path_factory.mktemp("team")
    with (
        api_server.running(with_kueue=False) as server,
        gitea.on_loopback(home / "gitea") as host,
        webhook.listening() as notices,
    ):
        yield Team(home, server, host, notices)


@pytest.fixture
def team(followed):
    followed.notices.clear()
    return followed


def test_a_broken_commit_changes_nothing_is_told_once_and_its_fix_goes_in_with_those_before_it(team):
    before = team.following().deployed
    team.put(volume("first"), volume("second", size="a lot " * 40), app("a-warning", cpu=100))
    broken = team.push()
    assert "apps/second/app.yaml:4: error: size" in team.reconcile(code=1)
    team.reconcile(code=1)
    assert (team.following().deployed, "first" in team.volumes()) == (before, False)
    assert [each["commit"] for each in team.notices] == [broken]
    [_, (state, description)] = team.host.statuses(broken)
    assert (state, len(description)) == ("failure", 140)
    assert "invalid: apps/second/app.yaml:4" in team.mlyard("status", STACK).stdout

    team.remove("a-warning")
    team.put(volume("second", size="nearly"))
    skipped = team.push()
    team.put(volume("second"))
    fix = team.push()
    team.reconcile()
    assert {"first", "second"} <= team.volumes()
    assert team.host.statuses(fix)[-1] == ("success", "Deployed: 2 starts")
    assert team.host.statuses(skipped) == [("success", f"As part of {fix[:10]}. Deployed: 2 starts")]
    shown = json.loads(team.mlyard("status", STACK, "--format=json").stdout)["source"]
    assert (shown["wanted"], shown["deployed"], shown["troubles"]) == (fix, fix, [])
    assert [each["outcome"] for each in shown["updates"][:2]] == ["Deployed", "Invalid"]
    team.mlyard("updates", broken, "--wait", STACK, code=1)
    whole = team.mlyard("updates", skipped[:7], "--wait", STACK).stdout
    assert ("Volume second" in whole, "Deployed stack team" in whole) == (True, True)


def test_a_volume_is_not_deleted_whatever_the_shell_allows_and_a_revert_goes_in(team):
    team.remove("data")
    refused = team.push()
    team.reconcile(code=3)
    assert "data" in team.volumes()
    assert "volume data would be deleted" in team.host.statuses(refused)[-1][1]
    assert ["volume data" in each["reason"] for each in team.notices] == [True]
    team.put(volume())
    team.push()
    team.reconcile()


def test_a_force_push_to_an_older_commit_is_refused_and_an_amended_one_is_followed(team, monkeypatch):
    monkeypatch.setitem(team.env, "MLYARD_ALLOW", "older")
    deployed = team.following().deployed
    team.git("reset", "--hard", "HEAD~1")
    team.host.push(team, "--force")
    assert "is older than the deployed" in team.reconcile(code=3)
    assert team.following().deployed == deployed
    team.git("reset", "--hard", deployed)
    team.git("commit", "--amend", "--allow-empty", "--message=amended")
    amended = team.host.push(team, "--force")
    team.reconcile()
    assert team.following().deployed == amended


def test_while_the_host_is_down_or_refuses_the_token_that_is_shown_without_the_token(team, monkeypatch):
    team.host.stop()
    try:
        team.reconcile(code=1)
    finally:
        team.host.start()
    assert "The branch cannot be fetched" in team.following().troubles()[0]
    with monkeypatch.context() as patched:
        patched.setitem(team.env, "MLYARD_GIT_TOKEN", "a-wrong-token")
        said = team.reconcile(code=1) + team.following().record.model_dump_json()
    assert "a-wrong-token" not in said
    assert base64.b64encode(b"x-access-token:a-wrong-token").decode() not in said
    team.reconcile()
    assert team.following().troubles() == []


def test_the_loop_and_a_person_take_turns(team):
    team.put(volume("third"))
    commit = team.push()
    with turns.taken(team.cluster, NAMESPACE):
        commands = [("up", STACK), ("reconcile", "--once", STACK)]
        both = [crashing.start(team, *each, stderr=subprocess.PIPE) for each in commands]
        for each in both:
            assert b"Waiting for the update of" in each.stderr.readline()
        assert "third" not in team.volumes()
    said = [each.communicate()[1].decode() for each in both]
    assert [each.returncode for each in both] == [0, 0], said
    assert "locked" not in "".join(said)
    assert (team.following().deployed, "third" in team.volumes()) == (commit, True)


def test_over_ssh_it_needs_the_servers_key_and_its_own(team, tmp_path, monkeypatch):
    private, public = gitea.key_pair(tmp_path / "id")
    team.host.call(f"repos/{gitea.PROJECT}/keys", {"title": "reconciler", "key": public, "read_only": True})
    # As pasted on Windows.
    monkeypatch.setenv("MLYARD_GIT_SSH_KEY", private.strip().replace("\n", "\r\n"))

    def branch(host_key):
        url = f"ssh://git@127.0.0.1:{team.host.ssh_port}/{gitea.PROJECT}.git"
        source = Source(git=url, knownHosts=f"[127.0.0.1]:{team.host.ssh_port} {host_key}", inCluster=False)
        return Branch(source, tmp_path / "clone", tmp_path)

    with pytest.raises(Exception, match="Host key verification failed"):
        branch(public).fetch()
    assert branch(team.host.host_key).fetch() == team.git("rev-parse", "HEAD")


@pytest.mark.long
def test_a_fix_lands_while_the_server_of_a_broken_commit_is_still_awaited(team):
    with crashing.start(team, "reconcile", STACK) as loop:
        try:
            team.put(app("never-ready"))
            broken = team.push()
            eventually(lambda: team.cluster.list("Deployment", NAMESPACE))
            team.remove("never-ready")
            fix = team.push()
            eventually(lambda: team.host.statuses(fix)[-1:] and team.host.statuses(fix)[-1][0] == "success", 240)
        finally:
            loop.terminate()
    assert loop.returncode == 0
    assert [(it.commit, it.outcome) for it in team.following().record.updates[:2]] == [
        (fix, "Deployed"),
        (broken, "Skipped"),
    ]
    eventually(lambda: team.host.statuses(broken)[-1][0] == "success")


@pytest.mark.long
def test_only_a_suspended_stack_takes_work_by_hand_and_resuming_puts_the_branch_back(team):
    team.put(volume("hotfix", protect=False))
    assert "would be undone at once" in team.mlyard("up", STACK, "--allow=dirty", code=3).stderr
    team.mlyard("suspend", STACK, "--reason=an incident")
    team.mlyard("up", STACK, "--allow=dirty")
    assert "an incident" in team.reconcile(code=3)
    assert team.following().deployed.endswith(resources.DIRTY)
    team.mlyard("resume", STACK)
    with crashing.start(team, "reconcile", "--once", STACK) as once:
        # No controller here lets a claim go.
        claim = eventually(
            lambda: (
                (it := team.cluster.get("PersistentVolumeClaim", "hotfix", NAMESPACE))
                and resources.is_leaving(it)
                and it
            )
        )
        team.cluster.patch(claim, {"metadata": {"finalizers": None}})
    assert (once.returncode, "hotfix" in team.volumes()) == (0, False)
    team.remove("hotfix")
    team.commit()
    assert "this commit is not its newest" in team.mlyard("up", STACK, code=3).stderr
    team.push()


@pytest.mark.long
def test_drift_is_told_once_and_repaired_only_if_the_stack_says_so(team):
    def label():
        return team.cluster.get("Secret", resources.NOTIFY_SECRET, NAMESPACE)["metadata"]["labels"][resources.NAME]

    team.set_source(driftInterval="1s")
    team.push()
    team.reconcile()
    secret = team.cluster.get("Secret", resources.NOTIFY_SECRET, NAMESPACE)
    team.cluster.patch(secret, {"metadata": {"labels": {resources.NAME: "edited"}}})
    team.reconcile()
    team.reconcile()
    assert (label(), ["mlyard-notify was edited" in each["reason"] for each in team.notices]) == ("edited", [True])
    team.set_source(driftInterval="1s", repairDrift=True)
    team.reconcile()
    assert label() == "mlyard-stack"
    team.set_source()


@pytest.mark.long
def test_without_a_builder_it_says_which_image_it_waits_for_and_deploys_once_that_is_pushed(team, tmp_path):
    with registry(tmp_path) as address:
        team.set_stack("team", registry={"url": f"{address}/team"}, images={"builder": "none"})
        team.write("apps/built/docker/Dockerfile", "FROM scratch\n")
        team.write("apps/built/train.py", "")
        team.put(job("built", "Job", image={"build": "docker"}))
        commit = team.push()
        team.reconcile(code=1)
        state, description = team.host.statuses(commit)[-1]
        assert (state, team.cluster.list("Submission", NAMESPACE), list(team.notices)) == ("pending", [], [])
        team.run("tar", "--create", f"--file={tmp_path}/layer.tar", "Pulumi.yaml")
        image = description.rpartition(" ")[2]
        team.run(catalog.CRANE.program, "append", f"--new_layer={tmp_path}/layer.tar", f"--new_tag={image}")
        team.reconcile()
        assert len(team.cluster.list("Submission", NAMESPACE)) == 1
