"""Time a push until it runs: `PYTHONPATH=tests python benchmarks/following.py`. It needs what the sandbox needs."""

import random
import statistics
import time

from support import followed
from support.programs import file_server
from support.yard import eventually

PUSHES = 12


def is_serving(stack: followed.Followed, number: int) -> bool:
    for pod in stack.api.list("Pod", followed.NAMESPACE, {"mlyard.dev/name": "web"}):
        is_new = {"name": "PUSH", "value": str(number)} in pod["spec"]["containers"][0]["env"]
        if is_new and pod["status"]["phase"] == "Running":
            return True
    return False


def main() -> None:
    chance, seconds = random.Random(1), []
    with followed.stack() as stack:
        for number in range(PUSHES):
            stack.yard.put(file_server(env={"PUSH": str(number)}))
            # A push may come at any moment between two looks at the branch.
            time.sleep(chance.uniform(0, followed.INTERVAL))
            commit, pushed = stack.push(), time.monotonic()
            eventually(lambda number=number: is_serving(stack, number))
            seconds.append(time.monotonic() - pushed)
            stack.until(commit)
        read = "read loop < /proc/1/task/1/children; grep VmRSS /proc/$loop/status"
        memory = stack.yard.kubectl("exec", "-n", "mlyard-system", stack.pods()[0], "--", "sh", "-c", read).stdout
    print(
        f"From a push to its running pod, with an interval of {followed.INTERVAL} s:", *(f"{it:.1f}" for it in seconds)
    )
    print(f"Median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s, goal {followed.INTERVAL + 10} s")
    print(f"The loop holds {int(memory.split()[1]) / 1024:.0f} MiB between updates")


if __name__ == "__main__":
    main()
