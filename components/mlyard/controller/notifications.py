"""Tell a stack's webhook of a failed run."""

from mlyard.api import resources
from mlyard.api.runs import Run
from mlyard.cluster import webhooks
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError


def send(api: Api, run: Run) -> None:
    """Raise MlyardError if the webhook does not take it. It holds none of the program's output, nor so its secrets."""
    failure, stack = run.status.failure, run.metadata.labels.get(resources.STACK)
    reason = f"{failure.task}: {failure.cause}" if failure else run.status.message
    text = f"{run.spec.submission} failed on stack {stack} (run {run.spec.run_id}): {reason}"
    fields = {
        "id": f"{run.metadata.uid}-{run.status.retried}",
        "job": run.spec.submission,
        "stack": stack,
        "runId": run.spec.run_id,
        "owner": run.metadata.annotations.get(resources.OWNER),
        "reason": reason,
    }
    if fault := webhooks.post(api, run.metadata.namespace, text, fields):
        raise MlyardError(f"the webhook did not take the notice of its failure: {fault}")
