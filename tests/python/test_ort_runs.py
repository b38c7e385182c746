"""Every way to make a run under ONNX Runtime, and every way for one to fail."""

import contextlib
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from ort_models import IMAGE, account, chain, loop_model, options, vector
from support import MODEL, checked, counted_runs, onnx_file, run

import opmeter
import opmeter.ort

OUTPUT = "v2"


def with_arrays(session, array, run_options):
    return session.run(None, {"v0": array}, run_options)[0]


def with_ort_values(session, array, run_options):
    return session.run_with_ort_values(None, {"v0": ort.OrtValue.ortvalue_from_numpy(array)}, run_options)[0].numpy()


def with_a_binding(session, array, run_options):
    binding = session.io_binding()
    binding.bind_cpu_input("v0", array)
    binding.bind_output(OUTPUT)
    session.run_with_iobinding(binding, run_options)
    return binding.copy_outputs_to_cpu()[0]


def with_vectors(session, array, run_options):
    native = ort.capi._pybind_state
    feeds, fetches, value = native.OrtValueVector(), native.OrtValueVector(), ort.OrtValue.ortvalue_from_numpy(array)
    feeds.push_back(value._ortvalue)
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    session.run_with_ortvaluevector(run_options or ort.RunOptions(), ["v0"], feeds, [OUTPUT], fetches, [cpu])
    return fetches[0].numpy()


def asynchronously(session, array, run_options):
    done, feed = queue.Queue(), {"v0": array}
    session.run_async(None, feed, lambda outputs, _, error: done.put(error or outputs[0].copy()), None, run_options)
    if isinstance(result := done.get(timeout=60), str):
        raise RuntimeError(result)
    return result


WAYS = [with_arrays, with_ort_values, with_a_binding, with_vectors, asynchronously]


@pytest.mark.parametrize("has_run_options", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_is_counted_sampled_and_fails_in_its_phase(way, has_run_options, is_whole_session):
    profiler = opmeter.ort.attach(options(2), metrics="duration", sample=4)
    session, x = profiler.session(chain("m.onnx", 2)), np.arange(3, dtype="f")
    run_options = ort.RunOptions() if has_run_options else None
    with opmeter.phase("good"):
        for _ in range(40):
            np.testing.assert_allclose(way(session, x, run_options), np.cos(np.sin(x)), rtol=1e-5)
    with opmeter.phase("bad"), pytest.raises(Exception, match="Invalid rank"):
        way(session, np.ones((2, 2), "f"), run_options)
    data = checked(profiler.report())
    assert {it["phase"]: account(it) for it in data["phases"]} == {
        "good": {"counted": 10, "unsampled": 30},
        "bad": {"failed": 1},
    }
    assert [it["calls"] for it in data["rows"]] == [10, 10] and os.listdir() == ["m.onnx"]
    assert any("whole session" in note for note in data["notes"]) == is_whole_session
    # The session's first run is profiled, even if it is not measured.
    assert data["totals"]["duration"].get("unprofiled", {}).get("runs") in ([None] if is_whole_session else [29, 30])


def test_the_users_run_options_stay_as_they_were_set():
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session, run_options = profiler.session(chain("m.onnx", 2)), ort.RunOptions()
    run_options.logid, run_options.log_verbosity_level = "mine", 3
    run_options.add_run_config_entry("my.key", "kept")
    session.run(None, vector(), run_options)
    assert (run_options.logid, run_options.log_verbosity_level) == ("mine", 3)
    assert run_options.get_run_config_entry("my.key") == "kept"
    run_options.terminate = True
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, vector(), run_options)
    run_options.terminate = False
    # This goes round the package's wrapper, and would be counted if profiling had stayed on in those options.
    type(session._sess).run.__wrapped__(session._sess, [OUTPUT], vector(), run_options)
    assert account(checked(profiler.report())) == {"counted": 1, "failed": 1, "unseen": 1}


@pytest.mark.parametrize("has_run_options", [False, True])
def test_threads_that_share_a_session_and_its_pool_lose_no_run_and_write_no_file(has_run_options):
    profiler = opmeter.ort.attach(options(2), metrics="duration", sample=3)
    session, shared = profiler.session(MODEL), ort.RunOptions() if has_run_options else None
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: session.run(None, IMAGE, shared), range(120)))
    data = checked(profiler.report())
    assert account(data) == {"counted": 40, "unsampled": 80} and {it["calls"] for it in data["rows"]} == {40}
    assert not os.listdir()
    # Runs pay for another's profiling only through shared options, or before the first has ended.
    paid = 80 - data["totals"]["duration"].get("unprofiled", {}).get("runs", 0)
    assert paid <= 4 or (has_run_options and any("shared their RunOptions" in note for note in data["notes"]))


def test_run_options_that_are_shared_with_a_session_which_is_not_profiled_make_it_write_no_file():
    profiler, shared = opmeter.ort.attach(options(), metrics="duration"), ort.RunOptions()
    sessions = [profiler.session(chain("m.onnx", 1)), ort.InferenceSession("m.onnx", options())]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda session: all(session.run(None, vector(), shared) for _ in range(20_000)), sessions))
    assert os.listdir() == ["m.onnx"] and account(checked(profiler.report())) == {"counted": 20_000}


def test_asynchronous_runs_that_wait_in_a_queue_keep_the_phase_in_which_they_were_asked_for():
    profiler = opmeter.ort.attach(options(3), metrics="duration")
    session, done = profiler.session(chain("m.onnx", 2)), queue.Queue()
    feeds = [vector(100_000 + number % 2) for number in range(30)]
    for number, feed in enumerate(feeds):
        with opmeter.phase(f"{number % 2}"):
            session.run_async(None, feed, lambda _, data, error: done.put((data, error)), number)
    assert sorted(done.get(timeout=60) for _ in feeds) == [(number, "") for number in range(30)]
    for phase in checked(profiler.report())["phases"]:
        assert [(it["shapes"], it["calls"]) for it in phase["rows"]] == [(f"float32[10000{phase['phase']}]", 15)] * 2


@pytest.mark.parametrize(("way", "is_marked"), [(with_arrays, False), (with_arrays, True), (asynchronously, False)])
def test_the_statistics_that_a_pool_piles_up_between_samples_are_taken_away_or_their_row_is_named(way, is_marked):
    nodes = "v1 = Shape(v0) \n a = Softmax(v0) \n b = Softmax(a) \n c = Softmax(b) \n v2 = Reshape(c, v1)"
    model = onnx_file("m.onnx", f"g (float[n, 512] v0) => (float[n, 512] v2) {{ {nodes} }}")
    profiler = opmeter.ort.attach(options(3), metrics="duration", sample=300, warmup=1)
    session = profiler.session(model)
    for _ in range(1 + 6 * 300):
        with profiler.run() if is_marked else contextlib.nullcontext():
            way(session, np.ones((128, 512), "f"), None)
    assert any("is too high" in note for note in profiler.report().notes) == (way is asynchronously)


def test_memory_does_not_grow_with_runs():
    """With the session's own profiling on, these runs take 480 MB."""
    chain("m.onnx", 100)
    Path("script.py").write_text("""
import numpy as np, onnxruntime, opmeter.ort
profiler = opmeter.ort.attach(onnxruntime.SessionOptions())
session = profiler.session("m.onnx")
for runs in (200, 2000):
    for _ in range(runs):
        session.run(None, {"v0": np.ones(4, "f")})
    print(open("/proc/self/statm").read().split()[1])
assert [row["calls"] for row in profiler.report().rows] == [2200] * 100
""")
    early, late = map(int, run(sys.executable, "script.py").stdout.split())
    assert (late - early) * os.sysconf("SC_PAGE_SIZE") < 10e6


@pytest.mark.parametrize(("sample", "unsampled"), [(1, 5), (4, 15)])
def test_a_driven_loop_also_times_runs_with_the_hooks_off(sample, unsampled):
    began = time.perf_counter_ns()
    report = opmeter.ort.profile(chain("m.onnx", 50), vector(), runs=5, sample=sample, metrics="duration")
    passed, data = time.perf_counter_ns() - began, checked(report)
    total = data["totals"]["duration"]
    assert account(data) == {"counted": 5, "warmup": 2, "unsampled": unsampled}
    assert total["unprofiled"]["runs"] == unsampled and 0 < total["unprofiled"]["sum"] < passed - total["sum"]
    assert total["status"] == ("exact" if sample == 1 else "estimated") and "Unprofiled" in report.table()


def test_a_hundred_good_runs_after_each_kind_of_refusal_all_count(is_whole_session):
    refusals = [(None, {"v0": np.ones((2, 2), "f")}), (None, {"v0": np.ones(2, "d")}), (["nothing"], vector())]
    refusals += [(None, {}), (None, {**vector(), "more": np.ones(1, "f")}), (None, {"v0": object()})]
    for refused in refusals:
        profiler = opmeter.ort.attach(options(), metrics="duration")
        session = profiler.session(chain("m.onnx", 2))
        for number in range(104):
            with (
                pytest.raises(Exception, match=r"INVALID_ARGUMENT|missing|Unable")
                if number == 3
                else contextlib.nullcontext()
            ):
                session.run(*(refused if number == 3 else (None, vector())))
        data = checked(profiler.report())
        assert account(data) == {"counted": 103, "failed": 1} and [it["calls"] for it in data["rows"]] == [103] * 2


def test_a_run_that_fails_leaves_the_next_one_right():
    model, feed = loop_model()
    profiler = opmeter.ort.attach(options())
    session = profiler.session(model)
    with pytest.raises(Exception, match="out of data bounds"), profiler.run():
        session.run(None, {**feed, "i": np.array([999])})
    assert not profiler.report().rows
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {**feed, "i": np.array([999])})
    session.run(None, feed)
    assert account(checked(profiler.report())) == {"counted": 1, "failed": 2}
    assert {it["name"]: it["calls"] for it in checked(profiler.report())["rows"]} == dict(
        again=3, product=3, squash=3, loop=1, pick=1
    )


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
    data = checked(profiler.report())
    assert counted_runs(data) == {"model.onnx/serve": 40} and data["runs"]["failed"] == 20
    assert {(it["calls"], it["values"]["duration"]["status"]) for it in data["rows"]} == {(40, "exact")}


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
@pytest.mark.parametrize("last", ["z = Cos(b)", ""])
def test_a_run_in_which_a_node_fails_has_failed_even_as_the_first_or_in_its_last_node(mode, last):
    graph = f"g (float[4] x, int64[1] i) => (float[1] {last[:1] or 'b'}) {{ a = Sin(x) \n b = Gather(a, i) \n {last} }}"
    own = options()
    own.execution_mode = getattr(ort.ExecutionMode, mode)
    profiler = opmeter.ort.attach(own, metrics="duration")
    session = profiler.session(onnx_file("m.onnx", graph))
    for index in [99, 0, 99, 1]:
        with contextlib.suppress(Exception):
            session.run(None, {"x": np.ones(4, "f"), "i": np.array([index])})
    data = checked(profiler.report())
    assert account(data) == {"counted": 2, "failed": 2} and {it["calls"] for it in data["rows"]} == {2}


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
