"""Stock ONNX Runtime."""

import contextlib
import gc
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from ort_models import IMAGE, TOKENS, account, chain, loop_model, options, own_node_events, vector
from support import MODEL, ROOT, cc, checked, counted_runs, minilm, module, need, onnx_file, row, run

import opmeter
import opmeter.ort
from opmeter._bridge import request


@pytest.mark.parametrize("which", ["minilm", "loop"])
def test_nodes_calls_and_times_agree_with_orts_own_profile(which):
    model, feed = (minilm(), TOKENS) if which == "minilm" else loop_model()
    expected = ort.InferenceSession(model, options()).run(None, feed)[0]
    own = options()
    own.enable_profiling = True
    profiler = opmeter.ort.attach(own, metrics="duration")
    session = ort.InferenceSession(model, own)
    assert all(session.run(None, feed)[0].tobytes() == expected.tobytes() for _ in range(20))
    data = checked(profiler.report())
    calls, times = Counter(), Counter()
    for event in own_node_events(session.end_profiling()):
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
    assert account(data) == {"counted": 10, "unseen": 10} and data["totals"]["duration"]["unprofiled"]["runs"] == 10
    assert sorted(os.listdir()) == ["libonnxruntime.so.1", "profile", "r.json"]


def test_the_provider_tables_match_the_real_header():
    headers = need(os.environ.get("OPMETER_TEST_ORT_INCLUDE"), "ONNX Runtime's header, which micromamba fetches,")
    checks = "".join(f'_Static_assert({expression} == {value}, "");\n' for expression, value in request("ort_layout"))
    Path("check.c").write_text(f'#include <stddef.h>\n#include "onnxruntime_c_api.h"\n{checks}')
    run("cc", "-fsyntax-only", f"-I{headers}", "check.c")
    assert checks.count("\n") > 20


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


def test_in_parallel_mode_the_total_is_the_time_that_passed_and_overlap_is_shown():
    own = options()
    own.execution_mode, own.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    model = onnx_file("m.onnx", "g (float[768, 768] x) => (float[768, 768] y) { y = MatMul(x, x) }")
    profiler = opmeter.ort.attach(own, metrics="duration")
    session, feed = profiler.session(model), {"x": np.ones((768, 768), "f")}
    began = time.perf_counter_ns()
    for _ in range(5):
        session.run(None, feed)
    passed = time.perf_counter_ns() - began
    data = checked(profiler.report())
    total = data["totals"]["duration"]
    assert data["rows"][0]["values"]["duration"]["sum"] <= total["sum"] <= passed and total["status"] == "exact"


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_unnamed_nodes_in_different_graphs_get_rows_of_their_own(mode, is_whole_session):
    def loop(result, turns, start):
        body = f"b{turns} (int64 k, bool go, float[2, 2] v) => (bool more, float[2, 2] w)"
        body += "{ w = MatMul(v, v) \n more = Identity(go) }"
        count = f"n{turns} = Constant <value = int64 {{{turns}}}> ()"
        return f"{count} \n {result} = Loop <body = {body}> (n{turns}, t, {start})"

    nodes = f"a = MatMul(x, x) \n t = Constant <value = bool {{1}}> () \n {loop('b', 2, 'a')} \n {loop('y', 7, 'b')}"
    model = onnx_file("m.onnx", f"g (float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}")
    own = options()
    own.execution_mode = getattr(ort.ExecutionMode, mode)
    data = checked(opmeter.ort.profile(model, {"x": np.eye(2, dtype="f")}, runs=3, options=own))
    assert [it["calls"] for it in data["rows"] if it["op"] == "MatMul"] == [3 * 1, 3 * 2, 3 * 7]


def test_a_plugin_sees_depth_1_for_a_top_level_node_and_the_site_only_if_it_asks_for_that():
    model, feed = loop_model()
    for flags, has_site in [("0", 1), ("OPMETER_METRIC_IGNORES_SITE", 0)]:
        plugin = cc(ROOT / "tests/c/call.c", f"./call{has_site}.so", "-shared", "-fPIC", f"-DFLAGS={flags}")
        data = checked(opmeter.ort.profile(model, feed, plugins=plugin, metrics="depth,has-site"))
        seen = {it["name"]: (it["values"]["depth"]["max"], it["values"]["has-site"]["max"]) for it in data["rows"]}
        assert (seen["pick"], seen["product"]) == ((1, has_site), (2, has_site))


def test_reports_name_their_model_and_those_of_different_models_do_not_merge():
    first, again, other = (opmeter.ort.profile(chain(name, 2), vector()) for name in ("a.onnx", "a.onnx", "b.onnx"))
    assert (first.configuration["model"], other.configuration["model"]) == ("a.onnx", "b.onnx")
    merged = checked(opmeter.Report.merge([first, again]))
    assert merged["totals"]["duration"]["unprofiled"]["runs"] == 20 and merged["rows"][0]["outputs"]["bytes"] == 4
    with pytest.raises(opmeter.Error, match=r"a\.onnx.*b\.onnx"):
        opmeter.Report.merge([first, other])
