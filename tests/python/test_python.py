"""The package without an executor: functions, reports, and `python -m opmeter`."""

import mmap
import os
import sys
from pathlib import Path

import pytest
from support import FIXTURES, MODEL, checked, module, run

import opmeter


def test_importing_needs_no_executor_and_the_public_names_are_few():
    run(sys.executable, "-c", "import opmeter, sys; assert not {'tvm', 'onnxruntime', 'numpy'} & set(sys.modules)")
    for_collectors = {"Call", "Collector", "Metric", "counter"}
    assert set(opmeter.__all__) == {"Diff", "Error", "Report", "compare", "phase", "profile_function", *for_collectors}
    assert (Path(opmeter.__file__).parent / "py.typed").exists()


def test_a_function_that_touches_256_pages():
    def touch(pages):
        with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            for at in range(0, len(memory), mmap.PAGESIZE):
                memory[at] = 1

    report = opmeter.profile_function(touch, 256, metrics=["page-faults"], warmup=10, number=1, repeat=5)
    assert checked(report)["rows"][0]["values"]["page-faults"]["mean"] == pytest.approx(256, rel=0.02)
    assert "touch" in str(report).splitlines()[0] and "Std dev" in str(report)


def test_calls_and_set_ups_are_as_many_as_documented():
    log = []
    opmeter.profile_function(log.append, "c", setup=lambda: log.append("s"), warmup=1, number=2, repeat=3)
    assert "".join(log) == "sc" + "scc" * 3


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt()])
def test_what_the_function_raises_is_passed_on_with_the_counters_closed(error, capfd):
    calls, before = [], len(os.listdir("/proc/self/fd"))

    def fails():
        calls.append(1)
        if len(calls) == 12:
            raise error

    with pytest.raises(type(error)) as caught:
        opmeter.profile_function(fails, metrics="page-faults")
    assert caught.value is error and len(calls) == 12 and len(os.listdir("/proc/self/fd")) <= before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "option",
    [{"number": 0}, {"repeat": 0}, {"repeat": -1}, {"cooldown_ms": -1}, {"min_repeat_ms": -0.5}, {"warmup": -1}],
)
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(opmeter.Error, match=f"`{next(iter(option))}`"):
        opmeter.profile_function(int, **option)


def test_the_config_and_the_environment_apply(monkeypatch, c_plugin):
    Path("c.toml").write_text(f'metrics = "thread-cpu-time"\nplugins = ["{c_plugin}"]\nwarmup = 3')
    monkeypatch.setenv("OPMETER_OUTPUT", "r.json")
    report = opmeter.profile_function(int, config="c.toml")
    assert report.json() == Path("r.json").read_text() and report.configuration["warmup"] == 3
    assert report.metrics[1]["name"] == "thread-cpu-time"
    with pytest.raises(TypeError, match="metrcs"):
        opmeter.profile_function(int, metrcs="cycles")


def test_a_report_becomes_a_frame_a_diff_a_merge_and_a_notebook_cell():
    report = opmeter.Report.load(FIXTURES / "tvm/cpu_small.json")
    frame = report.to_pandas().set_index("name")
    assert frame.loc["fused_nn_relu", ["calls", "duration", "duration.max"]].tolist() == [3, 61454, 20548]
    slower = opmeter.Report.from_json(report.json().replace("4126659", "5126659"))
    diff = report.diff(slower)
    assert [change["name"] for change in diff.regressions] == ["fused_nn_dense"] and "+24.2%" in str(diff)
    assert not report.diff(slower, threshold=30).regressions
    assert checked(opmeter.Report.merge([report, report]))["totals"]["duration"]["sum"] == 2 * 6014691
    assert report._repr_html_().startswith("<iframe sandbox") and "<script" not in report._repr_html_()
    assert "fused_nn_relu" not in report.table(exclude="relu") and report.csv(by="name").count("conv2d") == 1


def test_the_commands_come_with_the_package():
    assert "yes  duration" in module("list", "duration").stdout and "Kernel counters" in module("doctor").stdout
    assert "fused_nn_dense" in module("report", FIXTURES / "tvm/cpu_small.json").stdout
    assert "executor=onnxruntime" in module("run", MODEL).stdout


def test_a_script_is_not_started_with_bad_settings_and_one_without_a_model_is_told_so():
    Path("script.py").write_text("import sys; print(__name__, sys.argv)")
    for flags, cause in [(["-e", "cycels"], "did you mean `cycles`"), (["-o", "no/r.json"], "cannot write no/r.json")]:
        done = module(*flags, "script.py", status=1)
        assert cause in done.stderr and not done.stdout and "Traceback" not in done.stderr
    done = module("script.py", "-e", "x", status=1)
    assert done.stdout == "__main__ ['script.py', '-e', 'x']\n" and "nothing was measured" in done.stderr


def test_a_forked_childs_runs_join_its_parents_in_one_output():
    Path("script.py").write_text("""
import os, sys, tvm_models
vm, inputs = tvm_models.vm("mlp"), tvm_models.inputs("mlp")
vm["main"](*inputs)
if os.fork() == 0:
    vm["main"](*inputs)
    sys.exit()
assert os.wait()[1] == 0 and not os.path.exists("r.json")
""")
    done = module("-o", "r.json", "script.py", env={"PYTHONPATH": Path(__file__).parent})
    assert done.stdout.count("\nTotal") == 1 and checked(Path("r.json"))["configuration"]["runs"] == 2
