"""Gather what each page shows. A page makes the same number of API calls however many specs there are."""

import collections
import contextlib
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import markupsafe

from mlyard import documents
from mlyard.api import Object, Phase, resources
from mlyard.cluster import following
from mlyard.cluster.api import Api, ApiError, UnreachableError
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import job_logs, pods, restarts, results, runs, status, targets
from mlyard.cluster.workloads.rows import Row
from mlyard.dashboard import pools, trial_table
from mlyard.dashboard.masking import Secrets
from mlyard.errors import MlyardError
from mlyard.problems import closest
from mlyard.repo import Repository
from mlyard.repo.reading import spec_files
from mlyard.repo.scaffolding import catalog
from mlyard.resolved import Stack
from mlyard.text import decode
from mlyard.tuning import report, summary

Context = dict[str, Any]

_LOG_LINES, _MORE_LOG_LINES = 200, 2000
_MOST_LOGS = 6
_MOST_CHOICES = 20
# No commit mends a submitted job, so its failure would otherwise be an alarm for ever.
_SECONDS_OF_ALARM = 3600


class NotFoundError(MlyardError):
    """The stack has nothing of that name."""

    def __init__(self, message: str, asked: str = "", known: Mapping[str, str] | None = None) -> None:
        """`known` has the URL of each thing that could have been meant."""
        super().__init__(message)
        self.choices = list((known or {}).items())[:_MOST_CHOICES]
        close = closest(asked, known or ())
        self.closest = (close, known[close]) if known and close else None


class ComparedRun(NamedTuple):
    """Holds a row of a job's table of results."""

    run_id: str
    figures: list[str]
    arguments: str
    folder: str
    problem: str


class Pages:
    def __init__(self, stack: Stack, connect: Callable[[], Api]) -> None:
        self.stack, self._connect = stack, connect
        self._api: Api | None = None
        self._listed: tuple[object, Context] = (None, {})
        self._listing = threading.Lock()

    @property
    def api(self) -> Api:
        try:
            self._api = self._api or self._connect()
        except MlyardError as error:
            raise UnreachableError(str(error)) from None
        return self._api

    def disconnect(self) -> None:
        """Connect afresh next time. A restarted sandbox may be at another port, and a login may have been renewed."""
        self._api = None

    def overview(self, _: Mapping[str, str]) -> Context:
        now = Usage(self.api)
        rows = self._rows(self._secrets(), now)
        page: Context = {
            "rows": {row.name: row for row in rows},
            "failing": [row for row in rows if row.is_failing and not _is_old_news(row)],
            "failed_earlier": list(filter(_is_old_news, rows)),
            "run_states": collections.Counter(row.state for row in rows if row.run_id),
            "commit": status.deployed_commit(self.api, self.stack),
            "source": following.of_stack(self.api, self.stack),
            "pools": None,
            "queue": [],
        }
        # Someone with rights in one namespace still sees its specs.
        with contextlib.suppress(ApiError):
            page |= pools.figures(now, self.stack.namespace) | {"queue": pools.queue(now, self.stack.namespace)}
        queued = {each.name for each in page["queue"]}
        return page | {"waiting": [row for row in rows if row.state == Phase.WAITING and row.name not in queued]}

    def workloads(self, _: Mapping[str, str]) -> Context:
        return {"rows": [row for row in self._rows(self._secrets()) if row.category not in ("pools", "experiments")]}

    def workload(self, query: Mapping[str, str]) -> Context:
        secrets = self._secrets()
        row = self._named(query["name"], self._rows(secrets))
        _check_run(row, query.get("run"))
        its_pods = targets.pods_of(self.api, self.stack, row.name)
        return {
            "row": row,
            "tasks": list(_tasks(its_pods, secrets)),
            "compared": _compared(row.history, secrets),
            "metric_names": runs.metric_names(row.history),
            "is_masked": secrets.are_known,
            **self._log(row, its_pods, query, secrets),
        }

    def _log(self, row: Row, its_pods: list[Object], query: Mapping[str, str], secrets: Secrets) -> Context:
        part, run_id = query.get("part"), query.get("run") or None
        # Each pod's log is a request of its own.
        has_too_many = len(its_pods) > _MOST_LOGS and run_id in (None, row.run_id)
        if has_too_many and not part:
            part = pods.short_name(its_pods[0])
        tail = _MORE_LOG_LINES if query.get("lines") == "more" else _LOG_LINES
        try:
            found = job_logs.read(self.api, self.stack, "/".join(filter(None, [row.name, part])), tail, run_id)
            log, why_none = [(pod, secrets.mask(pods.plain(line))) for pod, line in found], ""
        except MlyardError as error:
            log, why_none = [], secrets.mask(str(error))
        is_cut = tail in collections.Counter(pod for pod, _ in log).values()
        return {
            "log": log,
            "why_none": why_none,
            "part": part,
            "run_id": run_id,
            "tail": tail,
            "longer_tail": _MORE_LOG_LINES if is_cut and tail < _MORE_LOG_LINES else None,
            "can_show_all": not has_too_many,
        }

    def experiments(self, _: Mapping[str, str]) -> Context:
        return {"rows": [row for row in self._rows(self._secrets()) if row.category == "experiments"]}

    def experiment(self, query: Mapping[str, str]) -> Context:
        name, run_id, secrets = query["name"], query.get("run") or None, self._secrets()
        rows = self._rows(secrets)
        try:
            found = secrets.mask_results(results.read(self.api, self.stack, name, run_id))
        except (ApiError, UnreachableError):
            raise
        except MlyardError:
            asked = self._named(name, rows, "experiments")
            _check_run(asked, run_id)
            return {"row": asked, "results": None}
        # An experiment that has left Git keeps its results, but has no row.
        row = next((each for each in rows if each.name == name), None)
        is_current = row is not None and row.run_id == found["runId"]
        return {
            "row": row,
            "results": found,
            "state": row.state if row and is_current else found["state"],
            "goal": report.goal(found),
            "verdict": summary.sentences(found),
            "charts": markupsafe.Markup(report.charts(found)),
            "done": sum(each["state"] in (Phase.SUCCEEDED, Phase.FAILED) for each in found["trials"]),
            "failed": sum(each["state"] == Phase.FAILED for each in found["trials"]),
            "table": trial_table.of(found, query.get("sort"), is_descending=query.get("order") == "descending"),
        }

    def updates(self, _: Mapping[str, str]) -> Context:
        return {"source": following.of_stack(self.api, self.stack), "mask": self._secrets().mask}

    def catalog(self, _: Mapping[str, str]) -> Context:
        """List the apps. Generators take a second to run, so the files are read again only when one has changed."""
        with self._listing:
            files = [file for file in spec_files.source_files(self.stack.root / "apps") if file.exists()]
            stamp = [(file, file.stat().st_mtime_ns, file.parent.stat().st_mtime_ns) for file in files]
            if stamp != self._listed[0]:
                repository = Repository(self.stack.root)
                errors = [each for each in repository.contents.problems if each.severity == "error"]
                apps = {each.name: each for each in catalog.listings(repository)}
                self._listed = stamp, {"apps": apps, "errors": errors}
            return self._listed[1]

    def listing(self, query: Mapping[str, str]) -> Context:
        name, apps = query["name"], self.catalog({})["apps"]
        if (app := apps.get(name)) is None:
            raise NotFoundError(
                f"The repository has no app named {name!r}.", name, {each: f"/catalog/{each}" for each in apps}
            )
        readme = decode(documents.read_bytes(self.stack.root / app.readme), "replace") if app.readme else ""
        return {"app": app, "readme": readme}

    def _secrets(self) -> Secrets:
        return Secrets(self.api, self.stack.namespace)

    def _rows(self, secrets: Secrets, now: Usage | None = None) -> list[Row]:
        return [secrets.mask_row(row) for row in status.rows(self.api, self.stack, now=now)]

    def _named(self, name: str, rows: list[Row], category: str | None = None) -> Row:
        for row in rows:
            if row.name == name and category in (None, row.category):
                return row
        what = "no experiment" if category else "nothing"
        message = f"Stack {self.stack.name} has deployed {what} named {name!r}."
        raise NotFoundError(message, name, {row.name: url_of(row) for row in rows})


def url_of(row: Row) -> str:
    return f"/experiments/{row.name}" if row.category == "experiments" else f"/apps/{row.name}"


def _is_old_news(row: Row) -> bool:
    if not (row.submitted_by and row.state == Phase.FAILED and row.failed_at):
        return False
    return resources.seconds_since(row.failed_at) > _SECONDS_OF_ALARM


def _check_run(row: Row, run_id: str | None) -> None:
    known = {each.run_id: f"{url_of(row)}?run={each.run_id}" for each in row.history}
    if run_id and run_id not in known:
        raise NotFoundError(f"{row.name} has no run {run_id!r}.", run_id, known or {row.name: url_of(row)})


def _compared(history: Sequence[runs.PastRun], secrets: Secrets) -> list[ComparedRun]:
    names = runs.metric_names(history)
    return [
        ComparedRun(
            run_id=run.run_id,
            figures=[runs.figure(run.metrics.get(name)) for name in names],
            arguments=shlex.join(map(secrets.mask, run.arguments)),
            folder=run.folder or "",
            problem=secrets.mask(run.result_problem),
        )
        for run in history
        if run.has_details
    ]


def _tasks(its_pods: list[Object], secrets: Secrets) -> Iterator[Context]:
    # A worker that rejoins alone has a pod for each start.
    starts = collections.defaultdict(list)
    for pod in its_pods:
        starts[pods.short_name(pod)].append(pod)
    for name, same in starts.items():
        pod = max(same, key=lambda each: each["metadata"]["creationTimestamp"])
        trouble = pods.trouble(pod) or restarts.recent_crash([pod])
        waiting = "waiting for its turn, or for room" if pods.is_gated(pod) else ""
        yield {
            "name": name,
            "state": pods.phase(pod),
            "node": pod["spec"].get("nodeName", ""),
            "restarts": restarts.count(pod) + len(same) - 1,
            "started": pod["status"].get("startTime"),
            "cause": secrets.mask(trouble.cause) if trouble else waiting,
        }
