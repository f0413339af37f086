"""Tell the stack's webhook and its Git host what has happened. What one does not take is sent again."""

import contextlib
import os
from collections.abc import Callable

from mlyard.api import resources
from mlyard.api.updates import Outcome, Record, Trouble, Update
from mlyard.cluster import following, webhooks
from mlyard.cluster.api import Api
from mlyard.content import git
from mlyard.errors import MlyardError
from mlyard.model.source import TOKEN_VARIABLE
from mlyard.reconciler.assignment import Assignment
from mlyard.tools import commit_statuses

# Shorter waits and outages are everyday things.
_SECONDS_OF_WAITING, _SECONDS_OF_OUTAGE = 30 * 60, 5 * 60


class Reports:
    def __init__(self, api: Api, assignment: Assignment) -> None:
        self._api, self._assignment = api, assignment

    def send(self, record: Record) -> None:
        faults = []
        for report in (self._set_status, self._notify_of_the_update, self._notify_of_an_outage, self._notify_of_drift):
            try:
                report(record)
            except MlyardError as error:
                faults.append(str(error))
        if (fault := " ".join(dict.fromkeys(faults))) != record.report_fault:
            self._edit(lambda stored: stored.but(report_fault=fault))

    def _set_status(self, record: Record) -> None:
        token, update = os.environ.get(TOKEN_VARIABLE, "").strip(), record.last
        if not (token and update) or update.posted is update.outcome:
            return

        def post(commit: str, state: commit_statuses.State, text: str) -> None:
            commit_statuses.post(
                self._assignment.source, token, commit, f"mlyard/{self._assignment.stack}", state, text
            )

        said = f"{update.outcome}: {update.headline}" if update.headline else str(update.outcome)
        if update.outcome.is_pending:
            # GitLab refuses a second status that is pending. A real fault shows with the last one.
            with contextlib.suppress(MlyardError):
                post(update.commit, "pending", said)
        else:
            state: commit_statuses.State = "failure" if update.outcome.is_failure else "success"
            post(update.commit, state, said)
            for commit in update.skipped:
                # After a force-push, the host may no longer have it.
                with contextlib.suppress(MlyardError):
                    post(commit, state, f"As part of {git.short(update.commit)}. {said}")
        self._mark(update, posted=update.outcome)

    def _notify_of_the_update(self, record: Record) -> None:
        if not (update := record.last) or update.outcome in update.notified:
            return
        waited = (resources.now() - update.started_at).total_seconds()
        if update.outcome.is_failure or (update.outcome is Outcome.WAITING and waited > _SECONDS_OF_WAITING):
            what = f"commit {git.short(update.commit)} {update.outcome.lower()}"
            self._notify(what, update.headline, f"{update.commit}-{update.outcome}", commit=update.commit)
            self._mark(update, notified=(*update.notified, update.outcome))

    def _notify_of_an_outage(self, record: Record) -> None:
        outage = record.unreachable
        if outage and not outage.is_notified and (resources.now() - outage.since).total_seconds() > _SECONDS_OF_OUTAGE:
            self._notify(f"{record.branch} cannot be fetched", outage.message, f"fetch-{resources.stamp(outage.since)}")
            self._edit(lambda stored: stored.but(unreachable=_notified(stored.unreachable)))

    def _notify_of_drift(self, record: Record) -> None:
        if record.drift and not record.drift.is_notified:
            self._notify("drift", record.drift.message, f"drift-{resources.stamp(record.drift.since)}")
            self._edit(lambda stored: stored.but(drift=_notified(stored.drift)))

    def _notify(self, what: str, reason: str, identity: str, **more: str) -> None:
        stack = self._assignment.stack
        fields = {"id": f"{stack}-{identity}", "stack": stack, "reason": reason, **more}
        if fault := webhooks.post(self._api, self._assignment.namespace, f"Stack {stack}: {what}: {reason}", fields):
            raise MlyardError(f"The webhook answers {fault}.")

    def _mark(self, update: Update, **changes: object) -> None:
        self._edit(lambda stored: stored.with_update(update.commit, **changes))

    def _edit(self, change: Callable[[Record], Record]) -> None:
        following.edit(self._api, self._assignment.namespace, change)


def _notified(trouble: Trouble | None) -> Trouble | None:
    return trouble.but(is_notified=True) if trouble else None
