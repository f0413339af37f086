"""Measure a server under load: `python load.py SETTINGS.json [BODY_FILE]`, with `MLYARD_SERVER` as host:port.

Requests leave on a fixed schedule, whether or not earlier ones have been answered, and each is timed from the moment
at which it was due. A client that waited would go quiet just when the server stalls, and never see it.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

_MOST_CONNECTIONS = 900
_FEWEST_REQUESTS = 10
_PERCENTILES = (50, 90, 95, 99)
_BROKEN = (OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError)


class Client:
    """HTTP/1.1 with kept connections. A general library would take several times the CPU for each request."""

    def __init__(self, address: str, settings: dict[str, Any], body: bytes) -> None:
        self._host, _, port = address.rpartition(":")
        self._port = int(port)
        headers = {"host": address, "content-type": "application/json", "content-length": str(len(body))}
        headers.update({name.lower(): value for name, value in settings.get("headers", {}).items()})
        self._has_no_body = settings["method"] == "HEAD"
        lines = [f"{settings['method']} {settings['path']} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        self._request = "\r\n".join([*lines, "", ""]).encode() + body
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._slots = asyncio.Semaphore(_MOST_CONNECTIONS)
        self.last_error = ""

    async def resolve(self) -> None:
        """Once, so that no request waits for DNS. The server's name may be a moment behind its readiness."""
        for _ in range(60):
            with contextlib.suppress(OSError):
                self._host = str((await asyncio.get_running_loop().getaddrinfo(self._host, self._port))[0][4][0])
                return
            await asyncio.sleep(0.5)

    async def ask(self) -> bool:
        """Return whether the whole answer came, with a status under 400."""
        async with self._slots:
            writer = None
            try:
                while self._idle and self._idle[-1][0].at_eof():
                    self._idle.pop()[1].close()
                reader, writer = (
                    self._idle.pop() if self._idle else await asyncio.open_connection(self._host, self._port)
                )
                writer.write(self._request)
                status, body, is_kept = await self._answer(reader)
                if is_kept:
                    self._idle.append((reader, writer))
                    writer = None
                if status >= 400:
                    self.last_error = f"HTTP {status}: {body[:200].decode(errors='replace')}"
                return status < 400
            except _BROKEN as error:
                self.last_error = f"{type(error).__name__}: {error}"[:200]
                return False
            finally:
                if writer:
                    writer.close()

    async def _answer(self, reader: asyncio.StreamReader) -> tuple[int, bytes, bool]:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
        status, headers = int(first.split()[1]), {k: v.strip() for k, _, v in (line.partition(b":") for line in lines)}
        is_kept = headers.get(b"connection", b"close" if first.startswith(b"http/1.0") else b"") != b"close"
        if status < 200:
            return await self._answer(reader)
        if self._has_no_body or status in (204, 304):
            return status, b"", is_kept
        if b"chunked" in headers.get(b"transfer-encoding", b""):
            body = b""
            while size := int((await reader.readline()).partition(b";")[0], 16):
                chunk = await reader.readexactly(size + 2)
                body = body or chunk
            while (await reader.readline()).strip():
                pass
            return status, body, is_kept
        if b"content-length" in headers:
            return status, await reader.readexactly(int(headers[b"content-length"])), is_kept
        return status, await reader.read(), False


class Step:
    """What came of one rate."""

    def __init__(self, rate: float) -> None:
        self.rate, self.sent = rate, 0
        self.answers: list[tuple[float, float]] = []
        self.lags: list[float] = []
        self.cpu = 0.0

    @property
    def metrics(self) -> dict[str, float]:
        """A request that failed or was never answered counts as an error, and has no latency."""
        took = sorted(1000 * (end - due) for due, end in self.answers)
        found = {"rate": min(self.rate, self.throughput), "errors": 1 - len(took) / self.sent}
        if took:
            found.update({f"p{p}": took[math.ceil(p * len(took) / 100) - 1] for p in _PERCENTILES})
            found["mean"] = statistics.fmean(took)
        return found

    @property
    def throughput(self) -> float:
        """The rate at which answers came. Below the rate of asking, a queue grows that a longer run would show."""
        ordered = sorted(self.answers)
        if (third := len(ordered) // 3) < 2:
            return self.rate * len(ordered) / self.sent
        (early_due, early), (late_due, late) = (
            (statistics.median(due for due, _ in part), statistics.median(end - due for due, end in part))
            for part in (ordered[:third], ordered[-third:])
        )
        return self.rate * len(ordered) / self.sent / (1 + max(late - early, 0) / (late_due - early_due))

    @property
    def client_fell_behind(self) -> bool:
        """Whether the client's own delay is much of what was measured, or it had no CPU to spare."""
        lag = 1000 * sorted(self.lags)[math.ceil(0.99 * len(self.lags)) - 1]
        return self.cpu > 0.9 or lag > max(10, self.metrics.get("p99", 0) / 2)

    def meets(self, bounds: dict[str, float]) -> bool:
        metrics = self.metrics
        keeps_up = self.throughput >= 0.97 * self.rate * (1 - metrics["errors"])
        return keeps_up and all(metrics.get(name, math.inf) <= bound for name, bound in bounds.items())


async def hold(client: Client, rate: float, seconds: float, timeout: float) -> Step:
    step, loop = Step(rate), asyncio.get_running_loop()
    flying: set[asyncio.Task[None]] = set()

    async def one(due: float) -> None:
        step.lags.append(loop.time() - due)
        if await client.ask() and loop.time() - due <= timeout:
            step.answers.append((due, loop.time()))

    start, cpu, count = loop.time(), time.process_time(), max(round(rate * seconds), _FEWEST_REQUESTS)
    while step.sent < count:
        await asyncio.sleep(start + step.sent / rate - loop.time())
        for _ in range(min(int((loop.time() - start) * rate) + 1, count, step.sent + 200) - step.sent):
            task = loop.create_task(one(start + step.sent / rate))
            flying.add(task)
            task.add_done_callback(flying.discard)
            step.sent += 1
    await asyncio.sleep(0)
    step.cpu = (time.process_time() - cpu) / (loop.time() - start)
    for task in (await asyncio.wait(flying, timeout=timeout))[1] if flying else ():
        client.last_error = f"no answer in {timeout:g} s"
        task.cancel()
    shown = ", ".join(f"{name} {value:.4g}" for name, value in step.metrics.items())
    print(f"asked {rate:.4g} a second: {shown}", flush=True)
    return step


async def warm_up(client: Client, seconds: float, timeout: float) -> float:
    """Ask one request at a time, and return how long one then takes."""
    took: list[float] = []
    start, tries = time.monotonic(), 0
    while tries < 3 or time.monotonic() - start < seconds:
        began, tries = time.monotonic(), tries + 1
        try:
            if await asyncio.wait_for(client.ask(), timeout):
                took.append(time.monotonic() - began)
            else:
                await asyncio.sleep(0.1)
        except asyncio.TimeoutError:
            client.last_error = f"no answer in {timeout:g} s"
    if not took:
        sys.exit(f"every request of the warm-up failed: {client.last_error}")
    return statistics.median(took[len(took) // 2 :])


async def peak(client: Client, alone: float, settings: dict[str, Any]) -> tuple[Step, Step]:
    """Return the fastest step that met the bounds, or else the slowest, and the step that set the limit.

    Short steps double the rate until one fails. Only the long steps that follow can be the result.
    """
    bounds, budget = settings["bounds"], settings["duration"]
    start, rate, high = time.monotonic(), 0.7 / alone, math.inf
    best = limit = None
    while True:
        seconds = budget / 30 if high == math.inf and time.monotonic() - start < budget / 2 else budget / 6
        step = await hold(client, rate, seconds, settings["timeout"])
        if not step.meets(bounds):
            # A short step of a server that is far behind still shows how fast it answers.
            is_behind = step.throughput < 0.97 * rate and not step.metrics["errors"]
            limit, high = step, min(rate, 1.02 * step.throughput) if is_behind else rate
            if best is None and rate * alone < 0.1:
                return step, step
            rate = 0.96 * high if is_behind and not best else (high + best.rate) / 2 if best else 0.7 * high
        elif seconds == budget / 30:
            rate *= 2
        else:
            best, rate = step, min((rate + high) / 2, 1.5 * rate)
        left = budget - (time.monotonic() - start)
        if best and (high < 1.025 * best.rate or left < max(budget / 6, _FEWEST_REQUESTS / rate)):
            return best, limit or best
        if left < -3 * budget and limit:
            return limit, limit


def batched(template: bytes, repeat: str | None, batch: int) -> bytes:
    body = template.replace(b"$(BATCH)", str(batch).encode())
    if not repeat:
        return body
    items = document = json.loads(body)
    for key in repeat.split("."):
        items = items[int(key) if isinstance(items, list) else key]
    if not isinstance(items, list):
        raise TypeError(f"{repeat} is not a list")
    items *= batch
    return json.dumps(document).encode()


async def measure(address: str, settings: dict[str, Any], template: bytes, batch: int) -> dict[str, Any]:
    client = Client(address, settings, batched(template, settings.get("repeat"), batch))
    await client.resolve()
    alone = await warm_up(client, settings["warmUp"], settings["timeout"])
    if settings.get("rate"):
        step = limit = await hold(client, settings["rate"], settings["duration"], settings["timeout"])
    else:
        step, limit = await peak(client, alone, settings)
    notes = ["the client, and not the server, was the limit"] * limit.client_fell_behind
    notes += [f"last error: {client.last_error}"] * bool(step.metrics["errors"])
    return {**step.metrics, "qps": step.metrics["rate"] * batch, "requests": step.sent, "notes": notes}


def main() -> None:
    settings, template = json.loads(Path(sys.argv[1]).read_text()), b"".join(Path(f).read_bytes() for f in sys.argv[2:])
    batch = int(os.environ.get("MLYARD_BATCH", 1))
    result = json.dumps(asyncio.run(measure(os.environ["MLYARD_SERVER"], settings, template, batch)))
    print(result)
    Path(os.environ["MLYARD_RESULT_FILE"]).write_text(result)


if __name__ == "__main__":
    main()
