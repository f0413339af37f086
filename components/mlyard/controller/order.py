"""Decide which run a Submission stands for now, and whether the jobs before it let it start.

A declared run ID makes one run. With a schedule it makes one for each tick, and a job that comes after such a job
makes one for each of those. These get IDs of their own, derived from the declared one.
"""

import datetime
import hashlib
import json
import math
import zoneinfo

import cronsim

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api
from mlyard.controller import records


def next_run(api: Api, submission: Object, runs: list[Object]) -> Object | None:
    """Return the spec of the Run that is due, if one is."""
    wanted, namespace = submission["spec"], submission["metadata"]["namespace"]
    declared, last = wanted["runId"], resources.newest(runs, wanted["runId"])
    is_going = last and (not resources.phase_of(last).ended or resources.is_to_be_retried(last))
    if last and is_going and not last.get("status", {}).get("blocked"):
        return None
    tick = _due_tick(submission, runs)
    if "schedule" in wanted and tick is None:
        return None
    after = {}
    for name, its_id in wanted.get("after", {}).items():
        if (earlier := resources.newest(api.list("Run", namespace, {resources.NAME: name}), its_id)) is None:
            return None
        after[name] = earlier["spec"]["runId"]
    if last and tick is None and last["spec"].get("after", {}) == after:
        return None
    is_plain = tick is None and after == wanted.get("after", {})
    digest = hashlib.sha256(json.dumps([declared, tick, after], sort_keys=True).encode()).hexdigest()
    run_id = declared if is_plain else digest[: len(declared)]
    # A Run that someone has deleted is no request to start it over.
    if run_id in (submission.get("status", {}).get("runId"), *(run["spec"]["runId"] for run in runs)):
        return None
    number = max((run["spec"]["number"] for run in runs), default=0) + 1
    made = {"submission": submission["metadata"]["name"], "runId": run_id, "declared": declared, "number": number}
    return made | ({"tick": tick} if tick else {}) | ({"after": after} if after else {})


def keep_time(api: Api, submission: Object) -> float:
    """Note since when the schedule holds, so that no earlier tick counts. Return the seconds until the next."""
    if (schedule := submission["spec"].get("schedule")) is None:
        records.update(api, submission, schedule=None, scheduledSince=None, nextTick=None)
        return math.inf
    status, written = submission.get("status", {}), f"{schedule['cron']} {schedule['timeZone']}"
    since = status["scheduledSince"] if status.get("schedule") == written else records.stamp(_now())
    tick = next(_ticks(schedule, _now()))
    records.update(api, submission, schedule=written, scheduledSince=since, nextTick=records.stamp(tick))
    return (tick - _now()).total_seconds()


def hindrance(api: Api, run: Object) -> tuple[str, bool] | None:
    """Say which earlier run it waits for, and whether that will stay so until someone acts."""
    waits = []
    for name, run_id in run["spec"].get("after", {}).items() if "startedAt" not in run.get("status", {}) else ():
        earlier = api.get("Run", resources.run_name(name, run_id), run["metadata"]["namespace"])
        if earlier is None:
            return f"the record of {name}, which it comes after, was deleted; rerun that", True
        if (phase := resources.phase_of(earlier)) in (Phase.FAILED, Phase.CANCELLED):
            what = "failed" if phase is Phase.FAILED else "was cancelled"
            return f"{name}, which it comes after, {what}; mend that, or run `mlyard retry {name}`", True
        if earlier.get("status", {}).get("blocked"):
            return f"{name}, which it comes after, is blocked", True
        if phase is not Phase.SUCCEEDED:
            waits.append(name)
    return (f"waiting for {', '.join(waits)} to succeed", False) if waits else None


def _due_tick(submission: Object, runs: list[Object]) -> str | None:
    """Return the last tick if no run has had it. Ticks that were missed, or came during a run, count as one."""
    if (schedule := submission["spec"].get("schedule")) is None:
        return None
    tick = records.stamp(next(_ticks(schedule, _now() + datetime.timedelta(seconds=1), reverse=True)))
    taken = [submission["status"]["scheduledSince"], *(run["spec"].get("tick", "") for run in runs)]
    return tick if tick > max(taken) else None


def _ticks(schedule: Object, start: datetime.datetime, *, reverse: bool = False) -> cronsim.CronSim:
    return cronsim.CronSim(schedule["cron"], start.astimezone(zoneinfo.ZoneInfo(schedule["timeZone"])), reverse)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
