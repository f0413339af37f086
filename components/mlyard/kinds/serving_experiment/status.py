"""Make an experiment's row in `status`."""

import dataclasses
from collections.abc import Iterator

from mlyard.api import Object
from mlyard.cluster.workloads import job_rows
from mlyard.cluster.workloads.rows import LiveStack, Row


def rows(live: LiveStack, kind: str) -> Iterator[Row]:
    return job_rows.rows(live, kind, _with_trials)


def _with_trials(live: LiveStack, row: Row, submission: Object, run: Object) -> Row:
    found = live.here.of("Experiment").get(run["metadata"]["name"], {}).get("status", {})
    best = f", best {found['objective']} {found['best']['value']}" if "best" in found else ""
    return dataclasses.replace(row, detail=f"{row.detail}, {found.get('trials', 0)} trials done{best}")
