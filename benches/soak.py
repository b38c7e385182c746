"""A threaded server under load, sampled and scraped, beside the same server with no profiler."""

import http.client
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from timing import SAMPLE

PROGRAMS = Path(sys.executable).parent
THREADS = 4
# The recorded server gets ten minutes of load, in slices that take turns with shorter ones for the other server.
SLICES, SECONDS, SECONDS_ALONE = 60, 10.0, 4.0
# After this long, the recorded server has saved its last runs, and takes nothing from the other's slice.
SETTLING_SECONDS = 1.2
SCRAPE_SECONDS = 5.0
APP = """
import os, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
feed = {it.name: numpy.ones((1, 16), numpy.int64) for it in session.get_inputs()}
def app(environ, start_response):
    session.run(None, feed)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    port: int
    requests: int = 0

    def load(self, seconds: float) -> float:
        """Returns the requests that it served in a second."""
        began = time.monotonic()

        def client(_: int) -> int:
            connection, served = http.client.HTTPConnection("127.0.0.1", self.port), 0
            while time.monotonic() < began + seconds:
                connection.request("GET", "/")
                assert connection.getresponse().read() == b"ok"
                served += 1
            connection.close()
            return served

        with ThreadPoolExecutor(THREADS) as pool:
            served = sum(pool.map(client, range(THREADS)))
        self.requests += served
        return served / (time.monotonic() - began)


@contextmanager
def server(before: list[str], model: str, folder: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = ["--threads", str(THREADS), "--log-level", "error", "-b", f"fd://{listener.fileno()}"]
        command = [*before, str(PROGRAMS / "gunicorn"), *flags, "app:app"]
        variables, descriptors = os.environ | {"MODEL": model}, [listener.fileno()]
        process = subprocess.Popen(
            command, cwd=folder, env=variables, pass_fds=descriptors, stderr=subprocess.PIPE, text=True
        )
        try:
            yield Server(process, listener.getsockname()[1])
        finally:
            process.terminate()
            process.communicate()


def footprint(process: int) -> tuple[float, int]:
    """The resident MiB and the descriptors of a process and all below it."""
    folder = Path(f"/proc/{process}")
    memory = int((folder / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    descriptors = len(os.listdir(folder / "fd"))
    for child in (folder / f"task/{process}/children").read_text().split():
        its_memory, its_descriptors = footprint(int(child))
        memory, descriptors = memory + its_memory, descriptors + its_descriptors
    return memory, descriptors


def scraped_runs(port: int) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    return sum(map(int, re.findall(r"^opmeter_runs_total\S* (\d+)", text, re.M)))


def soak(recorded: Server, alone: Server, slices: int) -> None:
    assert recorded.process.stderr
    metrics_port = int(recorded.process.stderr.readline().rpartition(":")[2].partition("/")[0])
    for each in (recorded, alone):
        each.load(SECONDS_ALONE)
    rates_alone, ratios, footprints = [alone.load(SECONDS_ALONE)], [], []
    for _ in range(slices):
        delays = [SCRAPE_SECONDS * (step + 0.5) for step in range(round(SECONDS / SCRAPE_SECONDS))]
        for delay in delays:
            threading.Timer(delay, scraped_runs, [metrics_port]).start()
        rate = recorded.load(SECONDS)
        time.sleep(SETTLING_SECONDS)
        footprints.append(footprint(recorded.process.pid))
        rates_alone.append(alone.load(SECONDS_ALONE))
        ratios.append(rate / statistics.mean(rates_alone[-2:]))

    low, _, high = statistics.quantiles(ratios)
    print(
        f"Requests a second, beside no profiler ({statistics.median(rates_alone):.0f}): {statistics.median(ratios):.3f}"
    )
    print(f"  half of the slices lie from {low:.2f} to {high:.2f}; target 0.98")
    print(f"Requests served: {recorded.requests}; runs that were scraped: {scraped_runs(metrics_port)}")
    for tenth in (1, 2, 4, 6, 8, 10):
        done = max(slices * tenth // 10, 1)
        memory, descriptors = footprints[done - 1]
        print(
            f"After {done * SECONDS:4.0f} s of load, its processes have {memory:.1f} MiB and {descriptors} descriptors"
        )


if __name__ == "__main__":
    record = [str(PROGRAMS / "opmeter"), "record", "--sample", str(SAMPLE), "--listen", "0", "--"]
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "app.py").write_text(APP)
        with server(record, sys.argv[1], temporary) as with_opmeter, server([], sys.argv[1], temporary) as without:
            soak(with_opmeter, without, int(sys.argv[2]) if sys.argv[2:] else SLICES)
