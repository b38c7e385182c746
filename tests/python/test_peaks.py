"""When the machine is measured, and what is kept. How near the figures are to the truth is for the benchmark."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import MODEL, checked, cli, installed, profiled, run

CACHE = {"OPMETER_CACHE": "cache"}
STORED = Path("cache/peaks/1.json")
PROGRAM = f"""
import numpy, onnxruntime, os
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
feed = {{"image": numpy.zeros((1, 3, 64, 64), "f")}}
model = {str(MODEL)!r}
"""


def test_peaks_have_each_cache_of_this_machine_and_are_measured_once():
    (peaks,) = profiled("--runs", 1, env=CACHE)["peaks"]
    listed = [index for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*") if (index / "size").exists()]
    sizes = [(it / "size").read_text() for it in sorted(listed) if (it / "type").read_text() != "Instruction\n"]
    if sizes:
        assert [level["bytes"] for level in peaks["levels"][:-1]] == [1024 * int(size[:-2]) for size in sizes]
    assert peaks["threads"] == 1 and peaks["levels"][-1]["name"] == "memory"

    # The next process takes what the file says.
    stored = (
        json.loads(STORED.read_text()) if STORED.exists() else pytest.skip("the machine is too busy to keep its peaks")
    )
    stored["peaks"]["gflops"] = 123456.0
    for level in stored["peaks"]["levels"]:
        level["read"] = level["read_write"] = 9999.0
    STORED.write_text(json.dumps(stored))
    data = profiled("--runs", 1, env=CACHE)
    product = max(data["rows"], key=lambda row: row["values"]["work.flops"]["sum"])["values"]
    assert data["peaks"] == [stored["peaks"]]
    assert product["work.floor"]["mean"] >= product["work.flops"]["mean"] / 123456 and product["roof"]["value"] < 5

    # Peaks that a row beats, those of another machine, and a damaged file are all measured again.
    too_low = stored | {"peaks": stored["peaks"] | {"gflops": 0.001}}
    for text in (json.dumps(too_low), json.dumps(stored | {"machine": "another"}), json.dumps(stored)[:50]):
        STORED.write_text(text)
        assert 0.1 < profiled("--runs", 1, env=CACHE)["peaks"][0]["gflops"] < 10_000


def test_each_thread_count_has_its_own_peaks_and_a_saved_report_keeps_them():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one CPU")
    cli("run", MODEL, "--threads", "1,2", "--runs", 1, "-o", "r.json", env={"OPMETER_CACHE": "/dev/null/unwritable"})
    data = checked(Path("r.json"))
    assert [it["threads"] for it in data["peaks"]] == [it["threads"] for it in data["phases"]] == [1, 2]
    for phase, peaks in zip(data["phases"], data["peaks"], strict=True):
        product = max(phase["rows"], key=lambda row: row["values"]["work.flops"]["sum"])
        assert product["work"]["floor"]["compute"] == product["values"]["work.flops"]["mean"] / peaks["gflops"]
    assert checked(cli("report", "r.json", "--format", "json", env=CACHE).stdout) == data and not STORED.exists()


def test_the_machine_is_not_measured_while_a_run_is_open_and_the_caller_keeps_its_affinity():
    script = """
import opmeter.ort
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
profiler = opmeter.ort.attach(options)
profiler.session(model).run(None, feed)
profiler._calibrate_once()
with profiler.run():
    during = profiler.report()
assert '"peaks"' not in during.json() and "while a run is open" in " ".join(during.notes), during.notes
assert during.rows[0]["values"]["roof"]["status"] == "missing" and "value" in during.rows[0]["values"]["gflops"]
assert '"peaks"' in profiler.report().json() and len(os.sched_getaffinity(0)) == 1
"""
    run(sys.executable, "-c", PROGRAM + script, env=CACHE)


def test_sessions_with_different_threads_are_held_against_different_peaks():
    script = """
import opmeter.ort
profiler = opmeter.ort.attach(options)
for options.intra_op_num_threads in (1, 2):
    profiler.session(model).run(None, feed)
assert [phase["threads"] for phase in profiler.report().phases] == [1, min(2, len(os.sched_getaffinity(0)))]
"""
    run(sys.executable, "-c", PROGRAM + script)


def test_record_measures_the_machine_after_the_program_has_ended():
    script = """
import atexit, time
onnxruntime.InferenceSession(model, options).run(None, feed)
time.sleep(1.5)
atexit.register(lambda: print(os.path.exists("cache")))
"""
    done = installed("record", "-o", "r.json", "--", sys.executable, "-c", PROGRAM + script, env=CACHE)
    data = checked(Path("r.json"))
    assert done.stdout == "False\n" and data["peaks"][0]["threads"] == 1 and data["totals"]["roof"]["value"] > 0
    assert data["findings"] == json.loads(installed("explain", "r.json", "--format", "json").stdout)["findings"]
