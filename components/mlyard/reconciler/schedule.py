"""Decide when a commit is tried, and when a try is given up for a newer commit. Nothing here reads a clock."""

import datetime
import itertools

from mlyard.api.updates import Outcome, Record, Update

MOST_UPDATES = 10

_FIRST_PAUSE, _LONGEST_PAUSE = 5, 15 * 60
# A refusal passes when a protected run ends, and a missing node may join. Neither happens within seconds.
_FIRST_PAUSE_AFTER_A_VERDICT = 2 * 60
_FIRST_PATIENCE = 2 * 60


def is_due(record: Record, newest: str, deployed: str | None, now: datetime.datetime) -> bool:
    last = record.last
    if last is None or last.commit != newest:
        return True
    if last.outcome is Outcome.DEPLOYED:
        return deployed != newest
    # Someone may have deployed by hand what a guard had refused.
    was_deployed_by_hand = last.outcome in (Outcome.REFUSED, Outcome.INVALID) and last.deployed != deployed
    return was_deployed_by_hand or last.retry_at is None or last.retry_at <= now


def begun(record: Record, new: Update) -> Record:
    """Count one more try: of the last update, if that is of this commit and unfinished, or else of `new`."""
    last, earlier = record.last, record.updates[1:]
    if last and last.commit == new.commit and last.outcome is not Outcome.DEPLOYED:
        new = last.but(deployed=new.deployed)
    elif last and last.outcome.is_pending:
        new = new.but(skipped=tuple(dict.fromkeys([*new.skipped, last.commit, *last.skipped]))[: 2 * MOST_UPDATES])
        earlier = (last.but(outcome=Outcome.SKIPPED, ended_at=new.started_at, retry_at=None), *earlier)
    else:
        earlier = record.updates
    return record.but(updates=(new.but(tries=new.tries + 1), *earlier)[:MOST_UPDATES])


def pause(outcome: Outcome, tries: int, interval: int) -> int:
    """Return the seconds until the next try."""
    if outcome is Outcome.WAITING:
        return interval
    first = _FIRST_PAUSE_AFTER_A_VERDICT if outcome in (Outcome.INVALID, Outcome.REFUSED) else _FIRST_PAUSE
    return min(first << min(tries - 1, 10), _LONGEST_PAUSE)


def patience(record: Record) -> int:
    """Return how long a try may go on once a newer commit waits. It doubles, so that a busy branch still deploys."""
    given_up = itertools.takewhile(lambda each: each.outcome is Outcome.SKIPPED, record.updates[1:])
    return _FIRST_PATIENCE << len(list(given_up))
