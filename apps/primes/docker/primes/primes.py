"""Count the primes below two million: `primes.py master|worker|monitor`."""

import contextlib
import itertools
import math
import os
import sys
import time
from pathlib import Path
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

LIMIT, CHUNK, PORT = 2_000_000, 20_000, 7000
STARTS = range(0, LIMIT, CHUNK)


def master() -> None:
    counted: dict[int, tuple[int, str]] = {}
    # Going round hands a lost worker's chunk to another.
    turns = itertools.cycle(STARTS)
    server = SimpleXMLRPCServer(("", PORT), logRequests=False, allow_none=True)
    server.register_function(
        lambda: next((n for n in itertools.islice(turns, len(STARTS)) if n not in counted), None), "take"
    )
    server.register_function(lambda start, count, worker: counted.update({start: (count, worker)}), "report")
    server.register_function(lambda: list(counted.values()), "results")
    server.serve_forever()


def worker(remote: ServerProxy) -> None:
    while (start := remote.take()) is not None:
        numbers = range(max(start, 2), start + CHUNK)
        count = sum(all(n % divisor for divisor in range(2, math.isqrt(n) + 1)) for n in numbers)
        remote.report(start, count, os.environ["SERVICE_NAME"])


def monitor(remote: ServerProxy) -> None:
    if len(results := remote.results()) == len(STARTS):
        line = f"{sum(count for count, _ in results)} primes, from {' '.join(sorted({name for _, name in results}))}"
        Path(os.environ["ZOE_WORKSPACE"], f"primes-{os.environ['EXECUTION_ID']}.txt").write_text(line)
        print(line)
        sys.exit()


if sys.argv[1] == "master":
    master()
while True:
    # The master has started first, but may not be listening yet.
    with contextlib.suppress(OSError):
        {"worker": worker, "monitor": monitor}[sys.argv[1]](ServerProxy(f"http://{os.environ['MASTER']}:{PORT}"))
    time.sleep(1)
