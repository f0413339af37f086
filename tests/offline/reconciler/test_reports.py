"""What people and programs are told. The requests to GitHub and GitLab follow their API references."""

import base64
import datetime
import re

import pytest

from mlyard.api import resources
from mlyard.api.updates import Outcome, Record, Suspension, Trouble, Update
from mlyard.cluster import following
from mlyard.model.source import Source
from mlyard.reconciler import children, metrics
from mlyard.reconciler.assignment import Assignment
from mlyard.reconciler.reports import Reports
from mlyard.tools import commit_statuses, git_host
from support import CHECKOUT, webhook
from support.dashboard import fetched
from support.fake_api import FakeApi

NAMESPACE, COMMIT = "mlyard-local", "c" * 40
ASSIGNMENT = Assignment(stack="local", namespace=NAMESPACE, context="c", source=Source(git="."))


def cluster(url="", **record):
    api = FakeApi({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
    metadata = {"name": resources.NOTIFY_SECRET, "namespace": NAMESPACE}
    api.create({"kind": "Secret", "metadata": metadata, "data": {"url": base64.b64encode(url.encode()).decode()}})
    following.edit(api, NAMESPACE, lambda _: Record(branch="main", checked_at=resources.now(), **record))
    return api


def update(outcome, minutes_ago=0, **fields):
    started = resources.now() - datetime.timedelta(minutes=minutes_ago)
    return Update(**{"commit": COMMIT, "subject": "", "started_at": started, "outcome": outcome} | fields)


def send(api):
    Reports(api, ASSIGNMENT).send(following.read(api, NAMESPACE).record)
    return following.read(api, NAMESPACE).record


@pytest.mark.parametrize(
    ("source", "url", "state"),
    [
        ({"git": "git@github.com:o/r.git"}, "https://api.github.com/repos/o/r", "failure"),
        ({"git": "https://code.example/o/r", "host": "github"}, "https://code.example/api/v3/repos/o/r", "failure"),
        ({"git": "https://gitlab.com/a/b/r.git"}, "https://gitlab.com/api/v4/projects/a%2Fb%2Fr", "failed"),
        ({"git": "ssh://git@lab:22/a/r.git", "host": "gitlab"}, "https://lab/api/v4/projects/a%2Fr", "failed"),
        (
            {"git": "https://site/tea/o/r.git", "host": "gitea", "api": "https://site/tea/api/v1/"},
            "https://site/tea/api/v1/repos/o/r",
            "failure",
        ),
    ],
)
def test_each_host_gets_a_status_at_its_own_place_in_its_own_words(monkeypatch, source, url, state):
    calls = []
    monkeypatch.setattr(git_host.Api, "call", lambda api, _, path, body: calls.append((f"{api.url}/{path}", body)))
    commit_statuses.post(Source(**source, inCluster=False), "t", COMMIT, "mlyard/prod", "failure", "🔥" + "x" * 999)
    [(called, body)] = calls
    assert (called, body["state"], body["description"]) == (f"{url}/statuses/{COMMIT}", state, "x" * 139 + "…")


def test_a_notice_that_the_webhook_does_not_take_is_shown_and_sent_again_and_then_never():
    with webhook.listening() as notices:
        api = cluster(notices.url, updates=(update(Outcome.REFUSED, message="Refused:\n- <!channel> is at risk"),))
        notices.status = 500
        assert "HTTP 500" in send(api).report_fault
        notices.status = 200
        assert send(api).report_fault == ""
        send(api)
    assert [each["text"] for each in notices] == 2 * [
        "Stack local: commit cccccccccc refused: &lt;!channel&gt; is at risk"
    ]


@pytest.mark.parametrize(("minutes", "count"), [(1, 0), (60, 2)])
def test_only_a_long_wait_or_a_long_outage_is_news(minutes, count):
    waiting = update(Outcome.WAITING, minutes)
    with webhook.listening() as notices:
        api = cluster(notices.url, updates=(waiting,), unreachable=Trouble(message="down", since=waiting.started_at))
        send(api)
        send(api)
    assert len(notices) == count


def test_logins_are_hidden_line_by_line(monkeypatch):
    monkeypatch.setenv("MLYARD_GIT_SSH_KEY", "first-line\r\nsecond-line\n")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "open sesame")
    assert children.hidden(ASSIGNMENT, "a second-line\n\x1b[2J'open sesame'") == "a ***\n [2J'***'"


def test_the_dashboard_shows_both_commits_and_each_update_and_a_pushers_text_stays_text(repo):
    fields = {"subject": "<i>subject", "message": "<i>message", "effects": ("<i>effect",), "log": "<i>log"}
    api = cluster(wanted=COMMIT, updates=(update(Outcome.FAILED, **fields),))
    api.patch(api.get("Namespace", NAMESPACE), {"metadata": {"annotations": {resources.COMMIT: "d" * 40}}})
    (_, overview), (_, page) = fetched(repo, lambda: api, "/", "/updates")
    for each in (overview, page):
        assert ("c" * 10 in each, "d" * 10 in each, "&lt;i&gt;message" in each, "<i>" in each) == (
            True,
            True,
            True,
            False,
        )
    assert all(f"&lt;i&gt;{word}" in page for word in ("subject", "effect", "log"))


def test_it_serves_every_metric_of_its_own_that_the_docs_and_the_alerts_name():
    text = "".join((CHECKOUT / "docs" / name).read_text() for name in ("dashboard.md", "alerts.yaml"))
    served = metrics.Progress("local", lambda: following.read(cluster(), NAMESPACE)).collect()
    assert set(re.findall(r"mlyard_source_\w+", text)) == {each.name for each in served}


def test_metrics_and_status_tell_of_a_failure_a_suspension_and_a_reconciler_that_has_gone_silent():
    api = cluster(wanted=COMMIT, updates=(update(Outcome.INVALID, message="bad"),))
    following.suspend(api, NAMESPACE, Suspension(by="admin", since=resources.now()))
    gauges = metrics.Progress("local", lambda: following.read(api, NAMESPACE)).collect()
    raised = {each.name.removeprefix("mlyard_source_") for each in gauges if each.samples[0].value}
    assert raised == {"update_failing", "suspended", "checked_timestamp_seconds"}
    following.edit(api, NAMESPACE, lambda it: it.but(checked_at=resources.now() - datetime.timedelta(hours=1)))
    assert [each.split()[0] for each in following.read(api, NAMESPACE).troubles()] == ["Suspended", "No", "c" * 10]
