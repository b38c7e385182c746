"""Collectors that are written in Python."""

import gc
import itertools
import re
import signal
import sys
import textwrap
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import tvm_models
from ort_models import chain, options, vector
from programs import recorded, report, write_program
from support import BUILD, MODEL, checked, cli, installed, onnx_file, profiled, run, start_as_from_a_terminal

import opmeter
import opmeter.ort
import opmeter.tvm
from opmeter import Metric

# It grows by 7 at each read, so each call with none inside it has the value 7.
SEVENS = "import itertools, opmeter\nopmeter.counter('sevens', itertools.count(0, 7).__next__)\n"
ONE_COUNTER = "import opmeter\nclass A(opmeter.Collector):\n metrics = [opmeter.Metric('a')]\n"


def sevens():
    return opmeter.counter("sevens", itertools.count(0, 7).__next__)


def has_sevens(data):
    values = [it["values"]["sevens"] for it in data["rows"]]
    return values and all(it["status"] == "exact" and it["self"] == 7 * it["calls"] for it in values)


def plugin(source, name="mine.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def of_function(collector, function=lambda: None, **config):
    return checked(opmeter.profile_function(function, collectors=[collector], **config))


def test_a_counter_gives_what_a_function_adds():
    queue = []
    mine = opmeter.counter("queue-bytes", lambda: sum(queue), unit="bytes")
    profile = opmeter.profile_function(queue.append, 4096, collectors=[mine], metrics="page-faults", number=3)
    data = checked(profile)
    assert data["rows"][0]["values"]["queue-bytes"]["repeats"] == [4096] * 5
    assert "4.00 KiB" in str(profile) and re.search(r"Time in collectors, for a repeat: queue-bytes \d", str(profile))


def test_an_object_works_under_onnx_runtime_and_tvm():
    assert has_sevens(checked(opmeter.ort.profile(chain("m.onnx", 3), vector(), collectors=sevens())))
    vm, inputs = tvm_models.vm("mlp"), tvm_models.inputs("mlp")
    assert has_sevens(checked(opmeter.tvm.profile(vm, "main", *inputs, collectors=[sevens()])))


def test_a_file_works_under_each_command_and_from_a_config():
    plugin(SEVENS)
    Path("c.toml").write_text("plugins = ['mine.py']\nmetrics = 'sevens'")
    # The binary has no Python of its own.
    assert has_sevens(profiled("--plugin", "mine.py")) and has_sevens(profiled("--config", "c.toml"))
    assert has_sevens(checked(installed("run", MODEL, "--plugin", "mine.py", "--format", "json").stdout))
    assert "yes  sevens" in cli("list", "--plugin", "mine.py").stdout
    for executor in ("ort", "tvm"):
        recorded(sys.executable, write_program("make()()", executor), flags=["--plugin", "mine.py"])
        assert has_sevens(report())


def test_a_plugin_shares_its_state_with_a_program_that_imports_it_before_or_after():
    plugin("import opmeter\nSTATE = [0]\nopmeter.counter('added', lambda: STATE[0])\nprint('loaded')")
    for first, second in itertools.permutations(["import mine", "measure(lambda: None)"]):
        program = f"""
            import opmeter
            measure = lambda work: opmeter.profile_function(work, plugins='mine.py').rows[0]['values']['added']['mean']
            {first}
            {second}
            print(measure(lambda: mine.STATE.__setitem__(0, mine.STATE[0] + 3)))
        """
        assert run(sys.executable, "-c", textwrap.dedent(program)).stdout == "loaded\n3.0\n"


@pytest.mark.parametrize("command", [["program.py"], ["-m", "program"]])
def test_a_plugin_that_imports_the_running_script_sees_its_live_state(command):
    write_program(
        "LEVEL = 0\nif __name__ == '__main__':\n run = make()\n LEVEL = 5\n run()\n print('program' in sys.modules)"
    )
    plugin(
        """
        import opmeter, program
        class Level(opmeter.Collector):
            metrics = [opmeter.Metric("level", "gauge", aggregation="max")]
            def read(self): return program.LEVEL
        """
    )
    assert recorded(sys.executable, *command, flags=["--plugin", "mine.py"]).stdout == "False\n"
    assert report()["totals"]["level"]["value"] == 5


def test_a_plugin_whose_file_changes_meanwhile_keeps_its_state():
    plugin("import opmeter\nSTATE = [0]\nopmeter.counter('added', lambda: STATE[0])")
    program = """
        import os, opmeter
        opmeter.profile_function(int, plugins="mine.py")
        import mine
        os.utime("mine.py", (0, 0))
        add = lambda: mine.STATE.__setitem__(0, mine.STATE[0] + 3)
        print(opmeter.profile_function(add, plugins="mine.py").rows[0]["values"]["added"]["mean"])
    """
    assert run(sys.executable, "-c", textwrap.dedent(program)).stdout == "3.0\n"


def test_a_plugin_named_like_another_module_or_collector_replaces_neither():
    plugin("import wave, opmeter\nopmeter.counter('time', lambda: wave.WAVE_FORMAT_PCM)", "wave.py")
    data = profiled("--plugin", "wave.py", "-e", "time")
    assert [(it["name"], it["collector"]) for it in data["metrics"]] == [("duration", "time"), ("time", "python-time")]


class Everything(opmeter.Collector):
    """One metric of each kind."""

    metrics = (
        Metric("total"),
        Metric("level", "gauge", aggregation="max", unit="W", resolution=0.25),
        Metric("length", "value"),
    )

    def __init__(self, step=1, watts=1.0, is_on=True):
        self.reads, self.watts, self.is_on = itertools.count(0, step), watts, is_on

    def start(self, call):
        return {"total": next(self.reads)}

    def stop(self, call):
        return {"total": next(self.reads), "level": self.watts, "length": len(call.op) if self.is_on else None}


def test_a_class_has_gauges_values_and_options():
    def values(**options):
        config = {"collectors": Everything, "collector_options": {"everything": options}, "runs": 4}
        return checked(opmeter.ort.profile(chain("m.onnx", 1), vector(), **config))["rows"][0]["values"]

    found = values(step=5, watts=2.6)
    assert (found["total"]["sum"], found["level"]["max"] * 0.25, found["length"]["sum"]) == (20, 2.5, 4 * len("Sin"))
    assert values(is_on=False)["length"]["status"] == "missing"
    with pytest.raises(opmeter.Error, match="option `step` cannot be `many`"):
        values(step="many")
    with pytest.raises(opmeter.Error, match=r"no option `stepp`.*`step`"):
        values(stepp=1)


@pytest.mark.parametrize(
    ("readings", "config", "growth"),
    [
        (itertools.count(2**62, 3), {}, 3),
        (itertools.count(-100, 3), {}, 3),
        (map(np.int64, itertools.count(0, 3)), {}, 3),
        (itertools.chain([0], itertools.count(0.0, 3.0)), {}, 3),
        (map(np.float32, itertools.count(0, 0.125)), {}, 0.125),
        (itertools.count(1e15, 4.0), {}, 4),
        (itertools.count(0.0, 2e-9), {"unit": "s"}, 2e-9),
        (itertools.chain([0], itertools.count(0, 0.5)), {"resolution": 0.1}, 0.5),
    ],
)
def test_a_counter_keeps_every_digit_of_its_numbers(readings, config, growth):
    data = of_function(opmeter.counter("n", readings.__next__, **config))
    step = next(it for it in data["metrics"] if it["name"] == "n").get("scale", 1)
    assert [it * step for it in data["rows"][0]["values"]["n"]["repeats"]] == pytest.approx([growth] * 5, rel=1e-9)


@pytest.mark.parametrize(
    ("read", "note"),
    [
        (lambda: 1 // 0, r"retired: ZeroDivisionError: .* \(test_collectors.py, line \d+\)"),
        (map(lambda status: status and sys.exit(status), [0, 3]).__next__, "retired: SystemExit: 3"),
        (lambda: "12", "retired: its reading of `n` is '12', and not a number"),
        (lambda: 2**70, "retired: .* out of range"),
        (itertools.chain([0], itertools.repeat(0.5)).__next__, "retired: .* give the metric a `resolution`"),
        (lambda: None, "retired: .* is None, and not a number"),
        (lambda: float("nan"), "out of range"),
        (itertools.count(0, -1).__next__, "went backwards"),
    ],
)
def test_a_faulty_counter_leaves_a_note_and_no_value_and_the_rest_goes_on(read, note):
    data = of_function(opmeter.counter("n", read))
    values = data["rows"][0]["values"]
    assert values["n"]["status"] == "missing" and values["duration"]["status"] == "exact"
    assert any(re.search(note, it) for it in data["notes"]), data["notes"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError: invalid syntax (mine.py, line 1)"),
        ("import opmeter\nimport nothing_like_this", "No module named 'nothing_like_this' (mine.py, line 2)"),
        ("import opmeter\nopmeter.Report", "has only Call, Collector, Metric, counter, and no `Report`"),
        ("import opmeter\nopmeter.counter('a', int)\nopmeter.counter('a', float)", "also has a collector named `a`"),
        (f"{ONE_COUNTER} def stop(self, call): return 1", "must be read at the start too"),
        (f"{ONE_COUNTER} read = int\n def __init__(self, device): pass", "option `device` is not set"),
        ("import opmeter", "it has no collector"),
        ("import opmeter\nopmeter.counter('a,b', int)", "could not be asked for"),
        ("import opmeter\nopmeter.counter('a', 5)", "`read` must be a function"),
        ("import opmeter\nclass A(opmeter.Collector): pass", "neither `read` nor `stop`"),
        ("import opmeter\nclass A(opmeter.Collector):\n read = int\n metrics = ['a']", "`opmeter.Metric`"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(source, cause):
    error = cli("run", MODEL, "--plugin", plugin(source), status=1).stderr
    assert "mine.py" in error and cause in error


def test_a_read_that_forgets_to_return_gets_a_note():
    assert "`read` returned None" in cli("run", MODEL, "--plugin", plugin(f"{ONE_COUNTER} def read(self): 5")).stderr


def test_a_file_as_windows_saves_it_works():
    Path("mine.py").write_bytes(b"\xef\xbb\xbf" + ("# Größe\n" + SEVENS).replace("\n", "\r\n").encode())
    assert has_sevens(profiled("--plugin", "mine.py"))


def test_misuse_of_the_keyword_is_an_error():
    with pytest.raises(TypeError, match="name a file in `plugins`"):
        opmeter.profile_function(int, collectors="mine.py")
    with pytest.raises(TypeError, match="pass a collector in `collectors`"):
        opmeter.profile_function(int, metrics=[sevens()])
    with pytest.raises(opmeter.Error, match="also named `sevens`"):
        opmeter.profile_function(int, collectors=[sevens(), sevens()])


def test_without_a_python_the_binary_says_what_it_needs():
    error = cli("run", MODEL, "--plugin", plugin(SEVENS), status=1, env={"PATH": "/nowhere"}).stderr
    assert "it needs the `python3` on your PATH" in error


def test_the_cost_that_is_shown_is_that_of_its_two_hooks():
    def slow():
        time.sleep(0.002)
        return 0

    profile = opmeter.ort.profile(chain("m.onnx", 1), vector(), collectors=opmeter.counter("n", slow), runs=1, warmup=0)
    assert next(it for it in checked(profile)["metrics"] if it["name"] == "n")["collector_cost"] >= 4e6


def test_a_collector_is_let_go_with_its_profiler():
    collector = Everything()
    alive = weakref.ref(collector)
    of_function(collector)
    del collector
    gc.collect()
    assert alive() is None


def test_the_executors_own_threads_call_it_while_other_python_threads_run():
    class PerThread(opmeter.Collector):
        metrics = (Metric("sevens", scope="thread"),)
        local, threads = threading.local(), set()

        def read(self):
            self.threads.add(threading.get_native_id())
            return next(vars(self.local).setdefault("sevens", itertools.count(0, 7)))

    branches = "\n".join(f"a{at} = Sin(x) \n b{at} = Cos(a{at})" for at in range(6))
    path = onnx_file("m.onnx", f"g (float[n] x) => (float[n] y) {{ {branches} \n y = Sum(b0, b1, b2, b3, b4, b5) }}")
    settings = options()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.execution_mode, settings.inter_op_num_threads, settings.intra_op_num_threads = (
        ort.ExecutionMode.ORT_PARALLEL,
        3,
        2,
    )
    profiler = opmeter.ort.attach(settings, collectors=PerThread)
    session, inputs, done = ort.InferenceSession(path, settings), {"x": np.ones(8, "f")}, threading.Semaphore(0)
    callers = [threading.Thread(target=lambda: [session.run(None, inputs) for _ in range(30)]) for _ in range(3)]
    for caller in callers:
        caller.start()
    for _ in range(10):
        session.run_async(None, inputs, lambda *_: done.release(), None)
        assert done.acquire(timeout=120)
        profiler.report()
    for caller in callers:
        caller.join()
    assert has_sevens(checked(profiler.report()))
    assert PerThread.threads - {it.native_id for it in [*callers, threading.main_thread()]}


def test_a_program_may_end_while_another_thread_is_in_a_hook():
    program = """
        import atexit, itertools, threading, time
        # With or without opmeter, TVM aborts if a thread is still in its call after the last `atexit` function.
        has_returned = threading.Event()
        atexit.register(has_returned.wait)
        atexit.register(lambda: print(measure().rows[0]["values"]["n"]["mean"]))
        import opmeter
        counter = opmeter.counter("n", itertools.count().__next__)
        measure = lambda: opmeter.profile_function(int, collectors=counter)
        import tvm_models, opmeter.tvm
        vm, inputs, is_inside = tvm_models.vm("mlp"), tvm_models.inputs("mlp"), threading.Event()
        def slow():
            if threading.current_thread().daemon:
                is_inside.set()
                time.sleep(0.2)
                print("left")
            return 0
        profiler = opmeter.tvm.attach(vm, collectors=opmeter.counter("slow", slow))
        threading.Thread(target=lambda: (vm["main"](*inputs), has_returned.set(), time.sleep(100)), daemon=True).start()
        atexit.register(is_inside.wait)
    """
    done = run(sys.executable, "-c", textwrap.dedent(program), env={"PYTHONPATH": Path(__file__).parent})
    assert "left" in done.stdout and done.stdout.endswith("1.0\n")


@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError])
def test_a_signal_that_is_handled_inside_a_hook_reaches_the_program_and_retires_nothing(raised):
    def handler(*_):
        raise raised

    is_armed, counts = [], itertools.count(0, 7)

    def read():
        if is_armed and is_armed.pop():
            signal.raise_signal(signal.SIGUSR2)
        return next(counts)

    settings = options()
    profiler = opmeter.ort.attach(settings, collectors=opmeter.counter("sevens", read))
    session, before = ort.InferenceSession(chain("m.onnx", 3), settings), signal.signal(signal.SIGUSR2, handler)
    try:
        session.run(None, vector())
        is_armed.append(True)
        with pytest.raises(raised):
            session.run(None, vector())
    finally:
        signal.signal(signal.SIGUSR2, before)
    profiler.reset()
    session.run(None, vector())
    assert has_sevens(checked(profiler.report()))


def test_ctrl_c_still_ends_the_binary_with_a_python_inside():
    plugin("import signal, opmeter\nopmeter.counter('n', lambda: print('hook') or 0)")
    command = [BUILD / "opmeter", "run", MODEL, "--plugin", "mine.py", "--runs", 10**7]
    with start_as_from_a_terminal(*command) as process:
        for _ in range(200):
            assert process.stdout.readline() == "hook\n"
        process.send_signal(signal.SIGINT)
        assert "retired" not in process.communicate(timeout=120)[1] and process.returncode == -signal.SIGINT


def test_plugin_new_writes_one_that_passes_its_test_and_the_check():
    printed = cli("plugin", "new", "my-meter", "--lang", "python").stdout
    assert "python3 -m unittest" in printed and "Ran 1 test" in run("python3", "-m", "unittest", cwd="my-meter").stderr
    for command in (cli, installed):
        assert "passed every check" in command("plugin", "check", "my-meter/collector.py").stdout
    data = profiled("--plugin", "my-meter/collector.py")
    assert data["rows"][0]["values"]["my_meter.cpu-time"]["sum"] > 0


@pytest.mark.parametrize(
    ("read", "failure"),
    [
        ("itertools.count(0, -1).__next__", "monotonic .*goes backwards"),
        ("lambda: None", "nesting .*not a number"),
        ("lambda: 1 // 0", "nesting .*ZeroDivisionError"),
    ],
)
def test_plugin_check_finds_the_faulty_one_among_a_files_collectors(read, failure):
    text = cli("plugin", "check", plugin(f"{SEVENS}opmeter.counter('bad', {read})"), status=1).stdout
    assert re.search(f"FAILED +{failure}", text) and "`bad`" in text
