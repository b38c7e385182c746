"""PAPI's components, top-down, counters that calibration shares, and `doctor --validate`."""

import ctypes
import re
from pathlib import Path

import pytest
from ort_models import chain, vector
from support import BUILD, MODEL, ROOT, cc, checked, cli, installed, names, need, profiled, tool

import opmeter
import opmeter.ort


def test_a_papi_event_keeps_its_kind_type_and_scope():
    need(Path("/usr/include/papi.h").exists(), "papi.h")
    Path("c.toml").write_text(
        f"[collectors.papi]\nlibrary = '{cc(ROOT / 'tests/c/papi.c', './papi.so', '-shared', '-fPIC')}'"
    )
    expected = {
        "nvml:::power": ("mW", "device", "mean", 250_000),
        "nvml:::total_energy_consumption": ("mJ", "device", "sum", 30),
        "coretemp:::temp1_input": ("degrees C", "system", "mean", -5),
        "rapl:::PACKAGE_ENERGY": ("J", "system", "sum", 0.25),
        "rapl:::THERMAL_SPEC": ("W", "system", "mean", 92.5),
        "other:::packets": ("count", "system", "sum", 6),
        "other:::queue": ("count", "system", "mean", 12),
    }
    data = profiled("--config", "c.toml", "-e", ",".join([*expected, "other:::flags"]), "--runs", 2)
    *counted, flags = data["metrics"][1:]
    for metric in counted:
        of_a_call = data["rows"][0]["values"][metric["name"]]["mean"] * metric.get("scale", 1)
        found = (metric["unit"], metric["scope"], metric.get("aggregation", "sum"), pytest.approx(of_a_call))
        assert found == expected.pop(metric["name"]) and metric["description"] == "As its component describes it"
    assert not expected and "set of bits" in flags["reason"]


def test_calibration_under_onnx_runtime_shares_the_counters_of_its_profile():
    cells = (ctypes.c_uint64 * 4)()
    metrics = [f"mem:{ctypes.addressof(cells) + 8 * at:#x}/8:w" for at in range(4)]
    if "reason" in checked(opmeter.profile_function(int, metrics=metrics[0]))["metrics"][1]:
        pytest.skip("this machine has no hardware breakpoints")
    data = checked(opmeter.ort.profile(chain("m.onnx", 2), vector(), metrics=metrics, strict=True))
    assert all(data["totals"][name]["status"] == "exact" for name in metrics)
    assert not any("overhead shown leaves out" in note for note in data["notes"])


SHARES = ["topdown.retiring", "topdown.bad-speculation", "topdown.frontend-bound", "topdown.backend-bound"]


def test_topdown_gives_four_shares_for_each_operator():
    Path("slots.py").write_text(
        "import itertools, opmeter\n"
        "for name, step in [('retiring', 8), ('bad-spec', 2), ('fe-bound', 4), ('be-bound', 6)]:\n"
        "    opmeter.counter(f'topdown-{name}', itertools.count(0, step).__next__)"
    )
    data = profiled("--plugin", "slots.py", "-e", "TopDown")
    assert all([row["values"][name]["value"] for name in SHARES] == [40, 10, 20, 30] for row in data["rows"])
    header = cli("run", MODEL, "--plugin", "slots.py", "-e", "topdown").stdout.splitlines()[0]
    assert "retiring  bad-speculation  frontend-bound  backend-bound" in header and "topdown-" not in header


DEVICES = Path("/sys/bus/event_source/devices")


@pytest.mark.skipif(not (DEVICES / "cpu/events/slots").exists(), reason="this CPU does not count top-down slots")
def test_the_categories_of_a_real_cpu_add_up_to_its_slots():
    totals = profiled("-e", "topdown,cpu/slots/")["totals"]
    categories = sum(total["sum"] for name, total in totals.items() if name.startswith("topdown-"))
    assert categories == pytest.approx(totals["cpu/slots/"]["sum"], rel=0.05)


@pytest.mark.skipif(any(DEVICES.glob("cpu*/events/topdown-*")), reason="this CPU has top-down events")
def test_elsewhere_topdown_is_missing_with_the_cause():
    done = cli("run", MODEL, "-e", "topdown", "--format", "json")
    assert all(checked(done.stdout)["totals"][name]["status"] == "missing" for name in SHARES)
    assert re.search("topdown-retiring n/a: .*(Intel|no top-down events)", done.stderr)


@pytest.mark.parametrize("name", ["topdown", "topdown.retiring"])
def test_a_plugins_own_metric_of_such_a_name_keeps_it(name):
    Path("own.py").write_text(f"import opmeter\nopmeter.counter({name!r}, int)")
    assert names(profiled("--plugin", "own.py", "-e", name)) == ["duration", name]


def verdicts(text):
    """For each event, what was said about its two checks."""
    found = {}
    for verdict, event in re.findall(r"^(ok|WRONG) +(\S+)", text, flags=re.M):
        found.setdefault(event, []).append(verdict)
    return found


def test_validate_trusts_the_kernels_own_count_of_page_faults():
    # Whatever PMU this machine has may well be wrong, so only the collector that needs none is asked.
    text = cli("doctor", "--validate", "--no-builtin", "--plugin", BUILD / "libopmeter_plugin_os.so").stdout
    assert re.search(r"^ok +os.page-faults +fresh pages +1000 +100\d ", text, flags=re.M)
    assert "Trust: os.page-faults\n" in text and "Linux" in text and "Do not trust" not in text


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        ("lambda: usage().ru_minflt", ["ok", "ok"]),
        ("lambda: 12345", ["WRONG", "ok"]),
        ("lambda: usage().ru_majflt", ["WRONG", "ok"]),
        ("lambda: time.thread_time_ns() // 100", ["WRONG", "WRONG"]),
    ],
    ids=["true", "stuck", "swapped for major faults", "swapped for a clock"],
)
def test_validate_catches_a_stuck_and_a_swapped_counter(read, expected):
    usage = "usage = lambda: resource.getrusage(resource.RUSAGE_THREAD)"
    Path("p.py").write_text(f"import resource, time, opmeter\n{usage}\nopmeter.counter('page-faults', {read})")
    is_wrong = "WRONG" in expected
    text = installed("doctor", "--validate", "--no-builtin", "--plugin", "p.py", status=int(is_wrong)).stdout
    # A clock may by chance tick as often as there are pages, but never stands still in the additions.
    found = verdicts(text)["page-faults"]
    assert found == expected or ("time" in read and found[1] == "WRONG")
    assert ("Do not trust: page-faults" in text) == is_wrong


def test_validate_does_not_call_a_counter_wrong_that_gives_no_value():
    metrics = "metrics = [opmeter.Metric('cycles')]"
    Path("p.py").write_text(f"import opmeter\nclass A(opmeter.Collector):\n {metrics}\n def read(self): pass")
    text = installed("doctor", "--validate", "--no-builtin", "--plugin", "p.py").stdout
    assert "n/a: cycles: it gave no value" in text and "Not checked" in text and "rust" not in text


def test_validate_runs_the_kernel_that_tells_the_last_cache_from_the_second():
    def kernels(description):
        Path("p.py").write_text(f"import opmeter\nopmeter.counter('cache-misses', int, description={description!r})")
        text = installed("doctor", "--validate", "--no-builtin", "--plugin", "p.py", status=1).stdout
        return dict(re.findall(r"cache-misses +(loads in \d+ .iB) +(\d+)", text))

    def size(index):
        path = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
        return int(path.read_text().strip().removesuffix("K")) if path.exists() else 0

    if not 0 < 32 * size(2) <= size(3) <= 512 << 10:
        pytest.skip("this CPU's third cache is too small or too large for that")
    (overruns_second,) = (name for name, misses in kernels("Misses in the L2 cache").items() if misses != "0")
    assert kernels("Misses in the last-level cache")[overruns_second] == "0"


def test_the_kernels_have_their_known_answers_under_simulation():
    tool("valgrind")
    text = cli("doctor", "--validate", "--simulate").stdout
    assert verdicts(text) == {
        f"sim.{name}": ["ok", "ok"] for name in ("instructions", "branch-misses", "l1d-misses", "ll-misses")
    }
    assert int(re.search(r"additions +10000000 +(\d+) ", text)[1]) == pytest.approx(10**7, abs=1000)
