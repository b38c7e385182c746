"""`opmeter.phase`, and phases on the command line."""

import asyncio
import json
import threading
import warnings
from pathlib import Path

import pytest
import tvm_models
from support import FIXTURES, HOSTILE, checked, cli, counted_runs, module

import opmeter
import opmeter.tvm

TESTS = Path(__file__).parent


class Program:
    """A VM with a profiler on it."""

    def __init__(self, **config):
        self.vm, (self.x,) = tvm_models.vm("two"), tvm_models.inputs("two")
        self.profiler = opmeter.tvm.attach(self.vm, metrics="duration", builtins=False, **config)

    def run(self, function="first"):
        self.vm[function](self.x)

    def runs(self):
        return {it["phase"]: it["runs"]["counted"] for it in checked(self.profiler.report())["phases"]}


def test_the_innermost_phase_holds_on_its_own_thread_and_ends_with_an_exception():
    program = Program()
    with opmeter.phase("outer"):
        with pytest.raises(ValueError, match="mine"), opmeter.phase("inner"):
            program.run()
            (other := threading.Thread(target=program.run)).start()
            other.join()
            raise ValueError("mine")
        program.run()
    program.run()
    assert program.runs() == {"inner": 1, "outer": 1, "": 2}


def test_a_decorated_function_keeps_its_name_and_may_call_itself():
    program = Program()

    @opmeter.phase("countdown")
    def countdown(steps):
        result = countdown(steps - 1) if steps > 1 else "done"
        program.run()
        return result

    assert (countdown(3), countdown.__name__) == ("done", "countdown")
    program.run()
    assert program.runs() == {"countdown": 3, "": 1}


def test_a_decorated_generator_is_in_its_phase_only_while_it_runs():
    program = Program()

    @opmeter.phase("decode")
    def tokens():
        try:
            while True:
                program.run()
                yield 1
        finally:
            program.run()

    stream = tokens()
    for _ in zip(range(3), stream, strict=False):
        program.run()
    stream.close()
    assert program.runs() == {"decode": 4, "": 3}


def test_decorated_coroutines_that_take_turns_keep_their_own_phases():
    program = Program()

    async def work(steps):
        for _ in range(steps):
            await asyncio.sleep(0)
            program.run()
        return steps

    @opmeter.phase("stream")
    async def stream():
        for _ in range(5):
            yield await work(1)

    async def consume():
        return sum([item + await work(1) async for item in stream()])

    async def main():
        return await asyncio.gather(opmeter.phase("a")(work)(2), opmeter.phase("b")(work)(3), consume())

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert asyncio.run(main()) == [2, 3, 10]
    assert program.runs() == {"a": 2, "b": 3, "stream": 5, "": 5} and not caught


def test_a_block_that_spans_an_await_gets_a_warning():
    async def main():
        with opmeter.phase("decode"):
            await asyncio.sleep(0)

    with pytest.warns(RuntimeWarning, match="'decode' stayed open across an await"):
        asyncio.run(main())


def test_a_decorator_without_a_name_says_what_to_write():
    with pytest.raises(TypeError, match=r'opmeter.phase\("decode"\)'):
        opmeter.phase(print)


def test_hostile_names_stay_text():
    program = Program(keep_calls=True)
    for name in [*HOSTILE, "zero\0byte", "half\udc80pair"]:
        with opmeter.phase(name):
            program.run()
    report = program.profiler.report()
    assert list(program.runs()) == [*HOSTILE, "zero\ufffdbyte", "half?pair"]
    assert "\x1b" not in report.table(all_rows=True) + report.table(by="phase") and "'=1+1" in report.csv(by="phase")
    spans = json.loads(report.render("trace"))["traceEvents"]
    assert [it["args"]["phase"] for it in spans if it.get("cat") == "run"][: len(HOSTILE)] == HOSTILE


def test_each_phase_has_its_own_warm_up_and_sampling():
    program = Program(warmup=2, sample=10)
    for name, runs in [("prefill", 12), ("decode", 52)]:
        with opmeter.phase(name):
            for _ in range(runs):
                program.run()
    accounts = [
        [it["runs"][key] for key in ("counted", "warmup", "unsampled")] for it in program.profiler.report().phases
    ]
    assert accounts == [[1, 2, 9], [5, 2, 45]]


SCRIPT = """
import opmeter, tvm_models
vm, (x,) = tvm_models.vm("two"), tvm_models.inputs("two")
with opmeter.phase("prefill"):
    vm["first"](x)
for _ in range(4):
    with opmeter.phase("decode"):
        vm["second"](x)
tvm_models.vm("mlp")["main"](*tvm_models.inputs("mlp"))
"""


def test_from_a_script_to_the_commands():
    Path("script.py").write_text(SCRIPT)
    table = module("-o", "r.json", "script.py", env={"PYTHONPATH": TESTS}).stdout
    assert "first/prefill:" in table and "second/decode:" in table and "Runs of main: 1 counted" in table
    assert counted_runs(checked(Path("r.json"))) == {"first/prefill": 1, "second/decode": 4}
    by_phase = checked(cli("report", "r.json", "r.json", "--by", "phase", "--format", "json").stdout)
    assert [it["name"] for it in by_phase["rows"]] == ["prefill", "decode"] and by_phase["runs"]["counted"] == 10
    assert "divide" not in cli("report", "r.json", "--phase", "decode").stdout
    assert "divide" not in cli("diff", "r.json", "r.json", "--phase", "decode", "--all").stdout
    assert "did you mean `decode`" in cli("report", "r.json", "--phase", "Decode", status=1).stderr
    report = opmeter.Report.load("r.json")
    assert "divide" not in report.table(phase="decode") + str(report.diff(report, phase="second"))


def test_a_script_takes_the_view_and_a_wrong_phase_loses_nothing():
    Path("script.py").write_text(SCRIPT)
    module("--phase", "decode", "--by", "model", "--sample", 2, "-o", "r.json", "script.py", env={"PYTHONPATH": TESTS})
    data = checked(Path("r.json"))
    assert [it["name"] for it in data["rows"]] == ["second"] and data["runs"]["unsampled"] == 2
    done = module("--phase", "decod", "-o", "r.json", "script.py", env={"PYTHONPATH": TESTS}, status=1)
    assert "did you mean `decode`" in done.stderr and len(checked(Path("r.json"))["phases"]) == 2


def test_a_report_from_before_phases_is_one_phase_of_its_model():
    old = opmeter.Report.load(FIXTURES / "v1/report.json")
    assert (old.runs, old.phases) == ({}, [])
    by_model = checked(old.json(by="model", phase="model.onnx"))
    assert [(it["name"], it["calls"]) for it in by_model["rows"]] == [
        ("model.onnx", sum(it["calls"] for it in old.rows))
    ]


def test_a_metric_named_like_a_column_loses_none_in_a_frame():
    data = json.loads((FIXTURES / "v1/report.json").read_text())
    renamed = json.dumps(data).replace('"page-faults"', '"calls"').replace('"task-clock"', '"duration.max"')
    line, first = opmeter.Report.from_json(renamed).to_pandas().iloc[0], data["rows"][0]
    assert (line["calls"], line["duration.max"]) == (first["calls"], first["values"]["duration"]["max"])
    assert line["calls@perf.sum"] == first["values"]["page-faults"]["sum"]
    assert line["duration.max@perf.sum"] == first["values"]["task-clock"]["sum"]


def test_a_block_inside_a_decorated_generator_is_suspended_with_it():
    program = Program()

    @opmeter.phase("generate")
    def tokens():
        program.run()
        with opmeter.phase("decode"):
            for _ in range(5):
                program.run()
                yield
        program.run()

    for _ in tokens():
        program.run()
    assert program.runs() == {"generate": 2, "decode": 5, "": 5}


def test_a_scripts_model_with_no_counted_run_is_named():
    Path("script.py").write_text(SCRIPT)
    done = module("--warmup", 1, "-o", "r.json", "script.py", env={"PYTHONPATH": TESTS})
    assert "'main' has no report" in done.stderr and "1 warm-up" in done.stderr and not Path("r.2.json").exists()
