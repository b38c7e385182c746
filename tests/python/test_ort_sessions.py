"""What users do to an ONNX Runtime session, in scripts that know nothing of opmeter and with attached options."""

import copy
import gc
import os
import pickle
import sys
import weakref
from pathlib import Path

import onnxruntime as ort
import pytest
from ort_models import CPU, account, chain, options, own_node_events, vector
from support import checked, counted_runs, module, run

import opmeter
import opmeter.ort

HEAD = """
import copy, numpy as np, onnxruntime as ort
CPU = ["CPUExecutionProvider"]
options = ort.SessionOptions()
def runs(count):
    for _ in range(count):
        print(session.run(None, {"v0": np.ones(1, "f")}), session.get_providers())
"""
MAKE = 'session = ort.InferenceSession("m.onnx", options, providers=CPU)'


def profiled_script(text):
    """The report of a script, whose output must be what it is without opmeter."""
    chain("m.onnx", 2)
    Path("script.py").write_text(HEAD + text)
    alone, profiled = run(sys.executable, "script.py"), module("-e", "duration", "-o", "r.json", "script.py")
    assert profiled.stdout.startswith(alone.stdout) and "Warning" not in profiled.stderr
    assert not Path("r.2.json").exists()
    return checked(Path("r.json"))


@pytest.mark.parametrize(
    "change",
    [
        "session.set_providers(CPU)",
        "session.set_providers()",
        "session.set_providers(session.get_providers())",
        "session.set_providers([(CPU[0], {})]); session.set_providers(CPU, [{}])",
        "session = copy.copy(session)",
        "session = copy.copy(session); session.set_providers(CPU)",
        "print(session.end_profiling(), session.get_profiling_start_time_ns(), options.enable_profiling)",
    ],
)
def test_a_script_keeps_all_its_runs_whatever_it_does_to_its_session_in_between(change):
    data = profiled_script(f"{MAKE}\nruns(2)\n{change}\nruns(5)")
    assert counted_runs(data) == {"m.onnx/": 7} and [it["calls"] for it in data["rows"]] == [7, 7]
    assert sorted(os.listdir()) == ["m.onnx", "r.json", "script.py"]


def test_a_script_that_ends_its_own_profiling_keeps_all_runs_and_gets_its_own_file():
    ending = 'import os; os.replace(session.end_profiling(), "own.json")'
    data = profiled_script(f"options.enable_profiling = True\n{MAKE}\nruns(2)\n{ending}\nruns(5)")
    assert account(data) == {"counted": 7} and len(own_node_events("own.json")) == 2 * 2
    assert sorted(os.listdir()) == ["m.onnx", "own.json", "r.json", "script.py"]


@pytest.mark.parametrize(
    "make",
    [
        'session = ort.InferenceSession("m.onnx")',
        'session = ort.InferenceSession(open("m.onnx", "rb").read(), providers=ort.get_available_providers()[-1:])',
        'from onnxruntime import InferenceSession as S; session = S(path_or_bytes="m.onnx", sess_options=options)',
        "class Mine(ort.InferenceSession):\n"
        '    def __init__(self): super().__init__("m.onnx", providers=CPU)\n'
        "    def run(self, *arguments): return super().run(*arguments)\n"
        "session = Mine()",
        "options.add_provider_for_devices([it for it in ort.get_ep_devices() if it.ep_name in CPU], {})\n"
        'session = ort.InferenceSession("m.onnx", options); session.set_providers()',
        f"ort.set_global_thread_pool_sizes(2, 1); options.use_per_session_threads = False; {MAKE}",
        f'options.optimized_model_filepath = "o.onnx"; {MAKE}; print(len(open("o.onnx", "rb").read()))',
    ],
)
def test_a_script_is_profiled_however_it_makes_its_session(make):
    data = profiled_script(f"{make}\nruns(3)")
    assert account(data) == {"counted": 3} and not any("calibrat" in note for note in data["notes"])


def test_a_session_that_falls_back_to_other_providers_after_an_error_goes_on_as_the_same_model():
    """No provider here can be made to fail, so the error is a stand-in. The fallback is ONNX Runtime's."""
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(chain("m.onnx", 2))
    session.run(None, vector())

    first = session._sess
    native_run = type(first).run

    def run_or_fail(native, *arguments):
        if native is first:
            raise ort.capi._pybind_state.EPFail("the device is gone")
        return native_run(native, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(first), "run", run_or_fail)
        session.run(None, vector())
    assert session._sess is not first and counted_runs(checked(profiler.report())) == {"m.onnx/": 2}


def test_attached_options_keep_the_hook_beside_providers_and_can_be_shared_quietly(capfd, recwarn):
    own = ort.SessionOptions()
    profiler = opmeter.ort.attach(own, metrics="duration")
    for providers in (CPU, None, None):
        ort.InferenceSession(chain("m.onnx", 2), own, providers=providers).run(None, vector())
    ort.InferenceSession("m.onnx", providers=ort.get_available_providers()).run(None, vector())
    assert counted_runs(checked(profiler.report())) == {"m.onnx/": 1, "m.onnx #2/": 1, "m.onnx #3/": 1}
    assert capfd.readouterr() == ("", "") and not recwarn.list and not own.enable_profiling


def test_a_session_that_cannot_be_made_copied_or_pickled_raises_as_it_would_and_spoils_nothing():
    profiler = opmeter.ort.attach(options(), metrics="duration")
    Path("bad.onnx").write_text("not a model")
    for model, error in [("bad.onnx", "InvalidProtobuf"), ("none.onnx", "NoSuchFile")]:
        with pytest.raises(getattr(ort.capi._pybind_state, error)):
            profiler.session(model)
    session = profiler.session(chain("m.onnx", 2))
    for duplicate in (copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="cannot pickle 'onnxruntime"):
            duplicate(session)
    session.run(None, vector())
    assert counted_runs(checked(profiler.report())) == {"m.onnx/": 1}


def test_a_session_and_its_profiler_each_outlive_the_other():
    kept, dropped = (opmeter.ort.attach(options(), metrics="duration") for _ in range(2))
    short, long = kept.session(chain("m.onnx", 2)), dropped.session("m.onnx")
    short.run(None, vector())
    native = weakref.ref(short._sess)
    del short, dropped
    gc.collect()
    long.run(None, vector())
    long.set_providers(CPU)
    long.run(None, vector())
    assert native() is None and account(checked(kept.report())) == {"counted": 1}


def test_ending_a_profile_that_the_user_never_began_changes_nothing(is_whole_session):
    profiler = opmeter.ort.attach(options(), metrics="duration")
    session = profiler.session(chain("m.onnx", 2))
    session.run(None, vector())
    assert session.end_profiling() == ort.InferenceSession("m.onnx").end_profiling()
    session.run(None, vector())
    assert account(checked(profiler.report())) == {"counted": 2}


def test_a_model_in_orts_own_format_is_named_after_its_file():
    saving = options()
    saving.optimized_model_filepath = "encoder.ort"
    ort.InferenceSession(chain("m.onnx", 2), saving)
    assert opmeter.ort.profile("encoder.ort", vector()).configuration["model"] == "encoder.ort"


def test_no_failure_of_calibration_loses_a_report(monkeypatch):
    profiler = opmeter.ort.attach(options(), metrics="duration")
    profiler.session(chain("m.onnx", 2)).run(None, vector())
    monkeypatch.setattr(ort, "InferenceSession", None)
    data = checked(profiler.report())
    assert account(data) == {"counted": 1} and any("could not be calibrated" in note for note in data["notes"])


def test_runs_of_a_session_whose_policy_leaves_the_hook_out_are_unseen_with_the_reason():
    own = options()
    own.set_provider_selection_policy_delegate(
        lambda devices, *_: [device for device in devices if device.ep_name == CPU[0]]
    )
    profiler = opmeter.ort.attach(own, metrics="duration")
    profiler.session(chain("m.onnx", 2)).run(None, vector())
    data = checked(profiler.report())
    assert account(data) == {"unseen": 1} and any("selection policy" in note for note in data["notes"])
