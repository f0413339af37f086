"""An experiment's results as rows and as a verdict."""

import csv
import io

from mlyard.spec.resources import Object
from mlyard.tuning.goals import number_in


def rows(results: Object, *, every_metric: bool = False) -> tuple[list[str], list[list[str]]]:
    reported = [name for trial in results["trials"] for name in trial["metrics"]]
    wanted = [results["objective"]["metric"], *(each["metric"] for each in results["constraints"])]
    metrics = list(dict.fromkeys(wanted + [name for name in reported if every_metric or name in ("qps", "cost")]))
    digits = 10 if every_metric else 4
    cells = [
        [
            *(str(trial["number"]), trial["purpose"], trial["state"]),
            *(trial["parameters"][path] for path in results["parameters"]),
            *(_number(trial["metrics"][name], digits) if name in trial["metrics"] else "" for name in metrics),
            "; ".join(trial["notes"]),
        ]
        for trial in results["trials"]
    ]
    return ["trial", "purpose", "state", *results["parameters"], *metrics, "notes"], cells


def as_csv(results: Object) -> str:
    """A spreadsheet would run text that starts like a formula."""
    header, cells = rows(results, every_metric=True)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        ["'" * (cell.startswith(tuple("=+-@\t\r")) and number_in(cell) is None) + cell for cell in row]
        for row in (header, *cells)
    )
    return text.getvalue()


def verdict(results: Object) -> str:
    winner, baseline, metric = results["winner"], results["baseline"], results["objective"]["metric"]
    simulated = " Its GPUs were simulated, so these figures say nothing about real ones." * results["simulated"]
    if winner is None:
        return (
            f"No winner: the experiment is {results['state']}"
            + f" ({results['message']})" * bool(results["message"])
            + "."
        )
    said = f"Winner: {spelled(winner['parameters'])}, with {metric} {_number(winner['value'])}"
    said += f" (mean of {winner['measurements']})" * (winner["measurements"] > 1)
    if baseline and baseline["parameters"] == winner["parameters"]:
        return f"{said}. That is the baseline.{simulated}"
    if baseline and baseline["value"]:
        said += f", {winner['value'] / baseline['value'] - 1:+.0%} on the baseline's {_number(baseline['value'])}"
    if baseline is None and any(trial["purpose"] == "baseline" for trial in results["trials"]):
        said += ". The baseline failed or missed a constraint, so there is nothing to compare with"
    return f"{said}.{simulated}"


def spelled(point: Object) -> str:
    return ", ".join(f"{path}={value}" for path, value in point.items())


def _number(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"
