"""`opmeter record --listen`, with a real Prometheus scraping a real server, and promtool."""

import concurrent.futures
import json
import os
import re
import signal
import socket
import sys
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from programs import APP, report, write_program
from support import HOSTILE, INSTALLED, installed, need, run, start_as_from_a_terminal, wait_for

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# The end of a program that has made its runs.
STAY = "\nopen('done', 'w'); signal.pause()"


def program(name):
    return Path(need(os.environ.get("OPMETER_TEST_PROMETHEUS"), "Prometheus")) / name


def get(url):
    with DIRECT.open(url, timeout=120) as answer:
        return answer.read().decode()


def worker_that_serves(url):
    try:
        return get(url)
    except urllib.error.HTTPError as refusal:
        return refusal.read().decode()


@contextmanager
def serving(*command, flags=(), **options):
    """Gives `opmeter record` and the address that it serves on."""
    record = [INSTALLED, "record", "--listen", 0, "-o", "r.json", *flags, "--", *command]
    with start_as_from_a_terminal(*record, **options) as process:
        yield process, re.search(r"http://(127\.0\.0\.1:\d+)/metrics", process.stderr.readline())[1]


@contextmanager
def prometheus(target):
    """Gives a function that asks a Prometheus which scrapes the target, and returns each series' labels and values."""
    job = {"job_name": "models", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with start_as_from_a_terminal(program("prometheus"), *flags) as process:
        address = next(
            found[1] for line in process.stderr if (found := re.search(r'"Listening on" address=(\S+)', line))
        )

        def ask(query):
            try:
                answer = get(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
            except urllib.error.HTTPError as refusal:
                assert refusal.code == 503, "only a Prometheus that is starting may refuse"
                return []
            return [(series["metric"], float(series["value"][1])) for series in json.loads(answer)["data"]["result"]]

        yield ask


def by(label, series):
    return {labels.get(label): value for labels, value in series}


def total(text, start):
    return sum(float(line.rpartition(" ")[2]) for line in text.splitlines() if line.startswith(start))


def test_prometheus_counts_every_request_of_a_server_whose_workers_come_and_go():
    write_program(APP, name="app.py")
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        workers = ["-w", 2, "--max-requests", 60, "-b", f"fd://{listener.fileno()}"]
        server = [INSTALLED.with_name("gunicorn"), *workers, "--log-level", "error", "app:app"]
        process, address = stack.enter_context(serving(*server, flags=["--sample", 10], pass_fds=[listener.fileno()]))
        ask = stack.enter_context(prometheus(address))
        pool, served_by = stack.enter_context(concurrent.futures.ThreadPoolExecutor(4)), set()
        for requests in (100, 200, 300):
            # The model refuses one in ten.
            urls = [f"http://127.0.0.1:{listener.getsockname()[1]}/{5 if it % 10 == 0 else 4}" for it in range(100)]
            served_by.update(pool.map(worker_that_serves, urls))
            wait_for(lambda requests=requests: ask("sum(opmeter_runs_total)") == [({}, requests)])
        assert len(served_by) >= 5
        assert ask("sum(resets(opmeter_runs_total[1h])) + sum(resets(opmeter_duration_total[1h]))") == [({}, 0)]
        runs = by("state", ask('opmeter_runs_total{model="m.onnx"}'))
        calls, seconds = by("op", ask("opmeter_calls_total")), by("op", ask("opmeter_duration_total"))
        assert runs["failed"] == 30 and runs["counted"] + runs["unsampled"] == 270
        assert calls == {"Exp": runs["counted"], "Relu": runs["counted"]}
        assert by("metric", ask("opmeter_measured_runs_total"))["duration"] == runs["counted"]
        run(program("promtool"), "check", "metrics", input=get(f"http://{address}/metrics"))
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=120)
    assert report()["runs"] == runs
    assert seconds == pytest.approx({it["op"]: it["values"]["duration"]["self"] / 1e9 for it in report()["rows"]})


def test_names_stay_text_and_metrics_that_are_no_counters_are_left_out():
    Path("mine.py").write_text(
        "import itertools, opmeter\n"
        "for name, step in [('x.y', 1), ('x-y', 2), ('runs', 3)]:\n"
        "    opmeter.counter(name, itertools.count(0, step).__next__, unit='bytes')\n"
        "class Level(opmeter.Collector):\n"
        "    metrics = [opmeter.Metric('level', 'gauge')]\n"
        "    def read(self, levels=itertools.count(0, -1)): return {'level': next(levels)}\n"
    )
    body = f"import opmeter\nmodel = make()\nfor name in {HOSTILE!r}:\n    with opmeter.phase(name): model()"
    flags = ["--plugin", "mine.py", "-e", "x.y,x-y,runs,level"]
    with (
        serving(sys.executable, write_program(body + STAY), flags=flags) as (process, address),
        prometheus(address) as ask,
    ):
        wait_for(lambda: by("phase", ask('opmeter_calls_total{op="Exp"}')) == dict.fromkeys(HOSTILE, 1))
        text = get(f"http://{address}/metrics")
        assert "`level` is not served" in process.stderr.readline()
    run(program("promtool"), "check", "metrics", input=text)
    sums = [total(text, f"opmeter_{name}_total") for name in ("runs", "x_y", "x_y_2", "runs_2")]
    assert sums == [len(HOSTILE) * factor for factor in (1, 2, 4, 6)] and "opmeter_level" not in text


def test_two_models_of_one_name_are_two_series():
    body = "first, second = make(), make(threads=2)\nfirst(), second(), second()"
    with serving(sys.executable, write_program(body + STAY)) as (_, address):
        wait_for(lambda: total(get(f"http://{address}/metrics"), "opmeter_runs_total") == 3)
        text = get(f"http://{address}/metrics")
    assert [total(text, f'opmeter_runs_total{{model="{name}"') for name in ("m.onnx", "m.onnx #2")] == [1, 2]


def test_the_number_of_series_is_capped_and_nothing_is_lost():
    body = """
    import opmeter
    model = make()
    for worker in range(4):
        if os.fork() == 0:
            for number in range(250):
                with opmeter.phase(f"{worker}.{number}"): model()
            os._exit(0)
        os.wait()
    """
    with serving(sys.executable, write_program(body + STAY.replace("\n", "\n    ")), flags=["-e", "page-faults"]) as (
        _,
        address,
    ):
        wait_for(Path("done").exists)
        text = get(f"http://{address}/metrics")
    series = [line for line in text.splitlines() if not line.startswith("#")]
    # Without the cap, each of the thousand phases would have 13.
    assert 10_000 < len(series) < 10_020 and 'opmeter_calls_total{model="(other)",op="(other)"' in text
    assert (total(text, "opmeter_runs_total"), total(text, "opmeter_calls_total")) == (1000, 2000)


def test_clients_that_stall_hold_up_neither_the_model_nor_a_scrape_nor_the_end():
    body = "model = make()\nsys.stdin.readline()\nfor _ in range(500): model()\nsys.stdin.readline()"
    with serving(sys.executable, write_program(body), stdin=-1) as (process, address), ExitStack() as clients:
        for number in range(200):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", int(address.partition(":")[2]))))
            client.sendall(
                [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n", b"\0\xff nonsense\r\n\r\n"][number % 4]
            )
        print(file=process.stdin, flush=True)
        wait_for(lambda: total(get(f"http://{address}/metrics"), "opmeter_runs_total") == 500)
        assert len(os.listdir(f"/proc/{process.pid}/fd")) < 100
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"http://{address}/other")
        process.communicate("\n", timeout=120)
    assert (process.returncode, report()["runs"]["counted"]) == (0, 500)


def test_the_program_does_not_get_the_socket_and_does_not_start_if_the_port_is_taken():
    listing = ["--", "ls", "-l", "/proc/self/fd"]
    descriptors = installed("record", "--listen", "localhost:0", *listing, input="").stdout
    assert "pipe" in descriptors and "socket" not in descriptors
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, cause in [(taken.getsockname()[1], "in use"), (70000, "takes PORT or HOST:PORT")]:
            done = installed("record", "--listen", address, *listing, status=1)
            assert cause in done.stderr and done.stdout == ""
