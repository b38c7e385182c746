"""Stock ONNX Runtime."""

import contextlib
import gc
import json
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from support import MODEL, ROOT, cc, checked, counted_runs, minilm, module, need, onnx_file, row, run

import opmeter
import opmeter.ort
from opmeter._bridge import request

IMAGE = {"image": np.ones((1, 3, 64, 64), np.float32)}
CPU = ["CPUExecutionProvider"]


def loop_model():
    body = "b (int64 k, bool go, float[256, 256] v) => (bool more, float[256, 256] w)"
    body += "{ [again] more = Identity(go) \n [product] p = MatMul(v, v) \n [squash] w = Tanh(p) }"
    nodes = f"go = Constant <value = bool {{1}}> () \n [loop] y = Loop <body = {body}> (n, go, x)"
    nodes += "\n [pick] z = Gather(y, i)"
    path = onnx_file("loop.onnx", f"g (float[256, 256] x, int64 n, int64[1] i) => (float[1, 256] z) {{ {nodes} }}")
    return path, {"x": np.eye(256, dtype=np.float32), "n": np.array(3), "i": np.array([0])}


def options(threads=1):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return options


@pytest.mark.parametrize("which", ["minilm", "loop"])
def test_nodes_calls_and_times_agree_with_orts_own_profile(which):
    ones = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 32), np.int64))
    model, feed = (minilm(), ones) if which == "minilm" else loop_model()
    expected = ort.InferenceSession(model, options()).run(None, feed)[0]
    own = options()
    own.enable_profiling = True
    profiler = opmeter.ort.attach(own, metrics="duration")
    session = ort.InferenceSession(model, own)
    assert all(session.run(None, feed)[0].tobytes() == expected.tobytes() for _ in range(20))
    data = checked(profiler.report())
    calls, times = Counter(), Counter()
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node":
            calls[name := event["name"].removesuffix("_kernel_time")] += 1
            times[name] += 1000 * event["dur"]
    assert {it["name"]: it["calls"] for it in data["rows"]} == calls and data["configuration"]["runs"] == 20
    long = [name for name in calls if times[name] > 100_000 * calls[name]]
    ours = sum(row(data, name)["values"]["duration"]["sum"] for name in long)
    assert long and ours == pytest.approx(sum(times[name] for name in long), rel=0.1)
    if which == "loop":
        loop, inner = (
            row(data, "loop"),
            [row(data, name)["values"]["duration"]["sum"] for name in ("again", "product", "squash")],
        )
        assert loop["values"]["duration"]["sum"] - loop["values"]["duration"]["self"] == sum(inner)
        assert (loop["op"], loop["device"], loop["shapes"]) == ("Loop", "cpu0", "int64[], bool[], float32[256, 256]")


def test_profile_has_passes_derived_metrics_and_overhead_and_leaves_no_file(capfd):
    report = opmeter.ort.profile(
        MODEL, IMAGE, metrics="tensors.nans", derived={"busy": "{task-clock} / {duration}"}, runs=3
    )
    data = checked(report)
    assert (data["configuration"]["runs"], data["configuration"]["warmup"]) == (3, 2) and data["totals"]["busy"][
        "value"
    ] > 0
    assert "shows no tensors" in data["metrics"][1]["reason"]
    hooks_alone = opmeter.profile_function(int, metrics="duration").metrics[0]["overhead"]
    assert data["metrics"][0]["overhead"] > 3 * hooks_alone
    gc.collect()
    assert not os.listdir() and capfd.readouterr() == ("", "")


def test_a_large_matmul_includes_its_workers_time(c_plugin):
    model = onnx_file("m.onnx", "g (float[1024, 1024] x) => (float[1024, 1024] y) { y = MatMul(x, x) }")
    config = {"metrics": "task-clock,thread-cpu-time", "plugins": c_plugin, "options": options(2)}
    values = checked(opmeter.ort.profile(model, {"x": np.ones((1024, 1024), np.float32)}, **config))["rows"][0][
        "values"
    ]
    assert values["task-clock"]["sum"] > 1.2 * values["thread-cpu-time"]["sum"]


def test_a_dropped_hook_is_an_error_and_session_survives_providers():
    profiler = opmeter.ort.attach(own := options())
    with pytest.warns(UserWarning):
        ort.InferenceSession(MODEL, own, providers=CPU).run(None, IMAGE)
    with pytest.raises(opmeter.Error, match=r"profiler\.session"):
        profiler.report()
    session = profiler.session(MODEL, providers=CPU)
    session.run(None, IMAGE)
    assert session.get_providers()[0] == CPU[0] and checked(profiler.report())["configuration"]["runs"] == 1


def test_a_run_that_fails_leaves_the_next_one_right():
    model, feed = loop_model()
    profiler = opmeter.ort.attach(options())
    session = profiler.session(model)
    with pytest.raises(Exception, match="out of data bounds"), profiler.run():
        session.run(None, {**feed, "i": np.array([999])})
    assert not profiler.report().rows
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {**feed, "i": np.array([999])})
    profiler.reset()
    session.run(None, feed)
    assert {it["name"]: it["calls"] for it in checked(profiler.report())["rows"]} == dict(
        again=3, product=3, squash=3, loop=1, pick=1
    )


def test_concurrent_runs_and_sessions_do_not_mix():
    (model, feed), profilers = loop_model(), [opmeter.ort.attach(options(), metrics="task-clock") for _ in range(2)]
    jobs = [(profilers[0].session(model), feed), (profilers[1].session(MODEL), IMAGE)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job[0].run(None, job[1]), jobs * 40))
    loop, image = (checked(profiler.report()) for profiler in profilers)
    assert sorted(it["calls"] for it in loop["rows"]) == [40, 40, 120, 120, 120]
    assert {it["calls"] for it in image["rows"]} == {40} and image["configuration"]["runs"] == 40


@pytest.mark.parametrize("warmup", [0, 2])
def test_parallel_mode_counts_each_node_once_in_each_run(warmup):
    own = options()
    own.execution_mode, own.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 3
    data = checked(opmeter.ort.profile(MODEL, IMAGE, options=own, warmup=warmup, runs=5, metrics="duration"))
    assert {it["calls"] for it in data["rows"]} == {5} and data["configuration"]["runs"] == 5


def test_an_old_version_is_refused_from_python_and_from_c(monkeypatch):
    """Two versions cannot be installed side by side, so both sides are given a stand-in."""
    Path("old.c").write_text("""
#include <stdio.h>
static void *status(int code, const char *why) { printf("%d %s", code, why); return stdout; }
static const void *api(unsigned version) { static void *table[] = {(void *)status}; return version <= 24 ? table : 0; }
static const char *version(void) { return "1.24.2"; }
void *CreateEpFactories(void *, void *, void *, void *, long, void *);
int main(void) { void *base[] = {(void *)api, (void *)version}; return !CreateEpFactories(0, base, 0, 0, 1, 0); }
""")
    assert "1.25 or later is needed, and this is 1.24.2" in run(cc("old.c", "./old", opmeter.ort.library_path())).stdout
    monkeypatch.setattr(ort, "__version__", "1.24.2")
    with pytest.raises(opmeter.Error, match=r"1\.25 or later"):
        opmeter.ort.attach(options())


def test_an_unchanged_script_that_names_its_providers_with_the_c_collector(c_plugin):
    Path("script.py").write_text(f"""
import numpy as np, onnxruntime as ort
session = ort.InferenceSession({str(MODEL)!r}, providers=["CPUExecutionProvider"])
print(session.run(None, {{"image": np.ones((1, 3, 64, 64), "f")}})[0].shape)
""")
    done = module("--plugin", c_plugin, "-o", "r.json", "-o", "r.trace.json", "script.py")
    assert done.stdout.startswith("(1, 10)\nName") and sorted(os.listdir()) == ["r.json", "r.trace.json", "script.py"]
    assert all(it["values"]["thread-cpu-time"]["sum"] > 0 for it in checked(Path("r.json"))["rows"])


def test_the_c_example_against_the_wheels_library():
    headers = need(os.environ.get("OPMETER_TEST_ORT_INCLUDE"), "ONNX Runtime's header, which micromamba fetches,")
    library = next((Path(ort.__file__).parent / "capi").glob("libonnxruntime.so.*"))
    Path("libonnxruntime.so.1").symlink_to(library)
    example = cc(ROOT / "examples/ort-c/profile.c", "./profile", f"-I{headers}", library, "-Wl,-rpath,$ORIGIN")
    run(example, opmeter.ort.library_path(), MODEL, env={"OPMETER_METRICS": "page-faults", "OPMETER_OUTPUT": "r.json"})
    data = checked(Path("r.json"))
    assert {it["calls"] for it in data["rows"]} == {10} and data["totals"]["page-faults"]["sum"] > 0
    assert sorted(os.listdir()) == ["libonnxruntime.so.1", "profile", "r.json"]


def test_the_provider_tables_match_the_real_header():
    headers = need(os.environ.get("OPMETER_TEST_ORT_INCLUDE"), "ONNX Runtime's header, which micromamba fetches,")
    checks = "".join(f'_Static_assert({expression} == {value}, "");\n' for expression, value in request("ort_layout"))
    Path("check.c").write_text(f'#include <stddef.h>\n#include "onnxruntime_c_api.h"\n{checks}')
    run("cc", "-fsyntax-only", f"-I{headers}", "check.c")
    assert checks.count("\n") > 20


def chain(path, nodes):
    """A model of this many nodes, for inputs of any length."""
    Path(path).parent.mkdir(exist_ok=True)
    steps = "\n".join(f"v{at + 1} = {('Sin', 'Cos')[at % 2]}(v{at})" for at in range(nodes))
    return onnx_file(path, f"chain (float[n] v0) => (float[n] v{nodes}) {{ {steps} }}")


def vector(length=1):
    return {"v0": np.ones(length, np.float32)}


@pytest.fixture
def two_passes():
    """Two counters that need a pass each, and that both read 1 for a call."""
    return {"plugins": cc(ROOT / "tests/c/passes.c", "./passes.so", "-shared", "-fPIC"), "metrics": "first,second"}


def test_sessions_are_told_apart_also_when_their_files_have_one_name_or_none():
    profiler = opmeter.ort.attach(options(), metrics="duration", warmup=1)
    models = [chain("a/model.onnx", 1), chain("b/model.onnx", 3), Path(chain("c.onnx", 2)).read_bytes()]
    sessions = [profiler.session(model) for model in models]
    for runs, session in reversed(list(enumerate(sessions, 2))):
        for _ in range(runs):
            session.run(None, vector())
    data = checked(profiler.report())
    assert counted_runs(data) == {"model.onnx/": 1, "model.onnx #2/": 2, "chain/": 3}
    assert {it["model"]: len(it["rows"]) for it in data["phases"]} == {"model.onnx": 1, "model.onnx #2": 3, "chain": 2}


def test_two_sessions_in_turn_each_get_every_pass(two_passes):
    profiler = opmeter.ort.attach(options(), **two_passes)
    sessions = [profiler.session(chain("small.onnx", 1)), profiler.session(chain("large.onnx", 20))]
    for session in sessions * 25:
        session.run(None, vector())
    data = checked(profiler.report())
    for part, nodes in [(data["phases"][0], 1), (data["phases"][1], 20), (data, 10.5)]:
        for total in (part["totals"]["first"], part["totals"]["second"]):
            assert (total["sum"] / total["runs"], total["status"]) == (nodes, "exact")


def test_two_input_sizes_in_turn_each_get_every_pass(two_passes):
    profiler = opmeter.ort.attach(options(), **two_passes)
    session = profiler.session(chain("m.onnx", 1))
    for length in [1, 2] * 25:
        session.run(None, vector(length))
    for it in checked(profiler.report())["rows"]:
        assert it["calls"] == 25 and it["values"]["first"]["calls"] + it["values"]["second"]["calls"] == 25
        # 25 calls cannot be split evenly over two passes of 25 runs each.
        assert [(it["values"][name]["mean"], it["values"][name]["status"]) for name in ("first", "second")] == [
            (1, "estimated")
        ] * 2


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_a_refused_input_is_a_failed_run_of_its_phase_and_later_runs_count(mode):
    own = options()
    own.execution_mode = getattr(ort.ExecutionMode, mode)
    profiler = opmeter.ort.attach(own, metrics="duration")
    session = profiler.session(chain("m.onnx", 2))
    refused = [(None, {"v0": np.ones((2, 2), "f")}), (None, {"v0": np.ones(2, "d")}), (["nothing"], vector())]
    for good_runs, arguments in enumerate(refused):
        for _ in range(good_runs):
            session.run(None, vector())
        with opmeter.phase("bad"), pytest.raises(Exception, match="INVALID_ARGUMENT"):
            session.run(*arguments)
    data = checked(profiler.report())
    assert {it["phase"]: (it["runs"]["counted"], it["runs"]["failed"]) for it in data["phases"]} == {
        "": (3, 0),
        "bad": (0, 3),
    }
    assert [it["calls"] for it in data["rows"]] == [3, 3]


def test_threads_that_have_inputs_refused_lose_no_run():
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(MODEL)

    def serve(request):
        with opmeter.phase("serve"), contextlib.suppress(Exception):
            session.run(None, IMAGE if request % 3 else {"image": np.ones(1, "f")})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(60)))
        # A thread's last refusal is known for one once the thread does anything else.
        barrier = threading.Barrier(4)
        list(pool.map(lambda _: (barrier.wait(), profiler._control("runs_left")), range(4)))
    data = checked(profiler.report())
    assert counted_runs(data) == {"model.onnx/serve": 40} and data["runs"]["failed"] == 20
    assert {(it["calls"], it["values"]["duration"]["status"]) for it in data["rows"]} == {(40, "exact")}


def test_a_run_that_a_node_cuts_short_has_failed():
    graph = "g (float[4] x, int64[1] i) => (float[1] z) { a = Sin(x) \n b = Gather(a, i) \n z = Cos(b) }"
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(onnx_file("m.onnx", graph))
    for index in [0, 99, 1]:
        with contextlib.suppress(Exception):
            session.run(None, {"x": np.ones(4, "f"), "i": np.array([index])})
    data = checked(profiler.report())
    assert (data["runs"]["counted"], data["runs"]["failed"], [it["calls"] for it in data["rows"]]) == (2, 1, [2, 2, 2])


def test_runs_after_orts_profiling_has_ended_are_unseen():
    own = options()
    own.enable_profiling = True
    profiler = opmeter.ort.attach(own, metrics="duration")
    session = profiler.session(chain("m.onnx", 1))
    for number in range(7):
        if number == 2:
            session.end_profiling()
        session.run(None, vector())
    assert profiler.report().runs == {"counted": 2, "warmup": 0, "unsampled": 0, "failed": 0, "unseen": 5}


def test_parallel_sessions_on_two_threads_keep_their_own_workers_calls():
    own = options()
    own.execution_mode, own.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    profiler = opmeter.ort.attach(own, metrics="duration", sample=2)
    jobs = [(profiler.session(MODEL), IMAGE), (profiler.session(chain("chain.onnx", 30)), vector(50_000))]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda job: [job[0].run(None, job[1]) for _ in range(20)], jobs))
    data = checked(profiler.report())
    assert counted_runs(data) == {"model.onnx/": 10, "chain.onnx/": 10} and data["runs"]["unsampled"] == 20
    assert {it["calls"] for phase in data["phases"] for it in phase["rows"]} == {10}


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_a_run_marked_by_hand_takes_its_workers_calls_and_fails_once(mode):
    own = options()
    own.execution_mode, own.inter_op_num_threads = getattr(ort.ExecutionMode, mode), 2
    profiler = opmeter.ort.attach(own, metrics="duration", warmup=2)
    session = profiler.session(MODEL)
    for feed in [IMAGE] * 7 + [{"image": np.ones(1, "f")}]:
        with contextlib.suppress(Exception), profiler.run():
            session.run(None, feed)
    data = checked(profiler.report())
    assert data["runs"] == {"counted": 5, "warmup": 2, "unsampled": 0, "failed": 1, "unseen": 0}
    assert {it["calls"] for it in data["rows"]} == {5}


def test_a_new_thread_whose_first_input_is_refused_during_another_run_loses_no_later_run():
    profiler = opmeter.ort.attach(options(), metrics="duration")
    (model, feed), other = loop_model(), profiler.session(chain("other.onnx", 2))
    busy, stop = profiler.session(model), ort.RunOptions()
    busy.run(None, feed)

    def run_until_stopped():
        with contextlib.suppress(Exception):
            busy.run(None, {**feed, "n": np.array(2**40)}, stop)

    def refused_then_good():
        with contextlib.suppress(Exception):
            busy.run(None, {**feed, "x": np.ones(1, "f")})
        for _ in range(20):
            other.run(None, vector())

    endless, later = (threading.Thread(target=target) for target in (run_until_stopped, refused_then_good))
    endless.start()
    # The counts are the same if that run has not begun by then.
    time.sleep(0.2)
    later.start()
    later.join()
    stop.terminate = True
    endless.join()
    data = checked(profiler.report())
    assert counted_runs(data) == {"loop.onnx/": 1, "other.onnx/": 20} and data["runs"]["failed"] == 2
