import datetime

from mlyard.api import resources
from mlyard.api.updates import Outcome, Record, Update
from mlyard.reconciler import schedule

NOW = resources.now()
LATER = NOW + datetime.timedelta(minutes=1)


def after(*commits, record=None):
    record = record or Record()
    for commit in commits:
        record = schedule.begun(record, Update(commit=commit, subject="", started_at=NOW, deployed="old"))
    return record


def test_a_failure_waits_for_its_retry_but_never_holds_up_the_next_commit():
    failed = after("a").with_update("a", outcome=Outcome.FAILED, retry_at=LATER)
    assert not schedule.is_due(failed, "a", "old", NOW)
    assert schedule.is_due(failed, "a", "old", LATER)
    assert schedule.is_due(failed, "b", "old", NOW)


def test_a_commit_whose_server_fails_is_noted_as_deployed_and_still_backs_off():
    assert not schedule.is_due(after("a").with_update("a", outcome=Outcome.FAILED, retry_at=LATER), "a", "a", NOW)


def test_a_refusal_is_looked_at_again_once_someone_has_deployed_by_hand():
    refused = after("a").with_update("a", outcome=Outcome.REFUSED, retry_at=LATER)
    assert [schedule.is_due(refused, "a", deployed, NOW) for deployed in ("old", "a")] == [False, True]


def test_a_deployed_commit_is_left_alone_until_something_else_is_deployed():
    done = after("a").with_update("a", outcome=Outcome.DEPLOYED)
    assert [schedule.is_due(done, "a", deployed, LATER) for deployed in ("a", "a-dirty")] == [False, True]
    assert len(after("a", record=done).updates) == 2


def test_pauses_double_up_to_a_limit():
    assert [schedule.pause(Outcome.FAILED, tries, 60) for tries in (1, 2, 3, 9, 10**6)] == [5, 10, 20, 900, 900]
    assert schedule.pause(Outcome.WAITING, 50, 60) == 60


def test_tries_at_one_commit_are_one_update_and_the_record_stays_short():
    assert [(each.commit, each.tries) for each in after("a", "a", "a").updates] == [("a", 3)]
    assert len(after(*map(str, range(100))).updates) == schedule.MOST_UPDATES


def test_on_a_busy_branch_each_try_gets_longer_and_answers_for_those_that_were_given_up():
    assert [schedule.patience(after(*commits)) for commits in ("a", "ab", "abc")] == [120, 240, 480]
    assert after(*"abc").last.skipped == ("b", "a")
