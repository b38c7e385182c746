"""The rules, on reports that `benches/planted.py` saved. No test here depends on how fast this machine is."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, HOSTILE, checked, cli, module

import opmeter

KERNEL_VERDICTS = {"compute-bound", "memory-bound", "below-roof"}
PLANTED = {
    "square_product": ("compute-bound", "MatMul_0", "GFLOP/s"),
    "vector_by_weights": ("memory-bound", "MatMul_0", "quantised weights"),
    "huge_add": ("memory-bound", "Add_0", "GB/s"),
    "tiny_operators": ("small-calls", "Sin_500", "calls of"),
    "transposes": ("data-movement", "Transpose_0", "48.0 MiB"),
    "unscheduled_product": ("below-roof", "matmul", "schedule"),
    "fresh_memory": ("allocation", "Neg_0", "page faults"),
    "one_of_two_threads": ("idle-threads", "CumSum_0", "2 threads"),
    "beside_a_busy_process": ("disturbed", "MatMul_0", "busy"),
}


def saved(case):
    """Without its findings, so that the rules must make them again."""
    data = json.loads(gzip.decompress((FIXTURES / f"findings/{case}.json.gz").read_bytes()))
    del data["findings"]
    return data


def report_of(data):
    return opmeter.Report.from_json(json.dumps(data))


def kinds(data):
    return [finding["kind"] for finding in report_of(data).findings]


def parts(data):
    return [data, *data["phases"]]


def add_metric(data, name, in_a_run):
    """Gives a report of one row a counter that its machine did not have."""
    data["metrics"].append({"name": name, "unit": "count"})
    for part in parts(data):
        counted = {"status": "exact", "runs": 10, "sum": 10 * in_a_run}
        part["rows"][0]["values"][name] = counted | {"calls": 10, "self": 10 * in_a_run}
        part["totals"][name] = counted | {"unattributed": 0}


@pytest.mark.parametrize("case", PLANTED)
def test_a_planted_cause_comes_first_with_its_rows_and_evidence(case):
    kind, name, evidence = PLANTED[case]
    Path("r.json").write_text(json.dumps(saved(case)))
    findings = json.loads(cli("explain", "r.json", "--format", "json").stdout)["findings"]
    assert findings == opmeter.Report.load("r.json").findings
    assert findings[0]["kind"] == kind and name in findings[0]["rows"] and evidence in findings[0]["text"]
    shares = [finding["share"] for finding in findings]
    assert shares == sorted(shares, reverse=True) and shares[-1] > 0 and 0.4 < shares[0] <= 1
    assert f"\n1. {kind}, up to " in cli("report", "r.json").stdout


def test_the_bound_is_what_would_be_left_without_the_cause():
    data = saved("unscheduled_product")
    (matmul,) = [row["values"]["duration"] for row in data["rows"] if row["name"] == "matmul"]
    at_the_peak = 2 * 256**3 / data["peaks"][0]["gflops"]
    run = data["totals"]["duration"]["sum"] / 10
    assert report_of(data).findings[0]["share"] == pytest.approx((matmul["mean"] - at_the_peak) / run, abs=0.005)
    assert report_of(saved("one_of_two_threads")).findings[0]["share"] == pytest.approx(0.5, abs=0.02)


def test_a_busy_machine_shows_in_cpu_time_or_in_waiting_alone_and_gets_no_other_finding():
    by_cpu_time, by_waiting = saved("beside_a_busy_process"), saved("beside_a_busy_process")
    del by_cpu_time["phases"][0]["cpu_wait"]
    by_waiting["metrics"] = [metric for metric in by_waiting["metrics"] if metric["name"] != "task-clock"]
    assert kinds(by_cpu_time) == kinds(by_waiting) == ["disturbed"]
    # Threads that waited between the runs say nothing against runs that had their CPU.
    quiet = saved("square_product")
    quiet["phases"][0]["cpu_wait"] = 0.25
    assert kinds(quiet) == ["compute-bound"]
    # More threads than CPUs take all the CPU time that there is, and still wait.
    quiet["phases"][0]["cpu_wait"] = 0.5
    assert kinds(quiet) == kinds(saved("product_in_a_session") | {"cpu_wait": 0.5}) == ["disturbed"]


def test_where_the_profilers_cost_dominates_it_says_so_and_no_kernel_gets_a_verdict():
    assert "profiler-overhead" in kinds(saved("tiny_operators"))
    data = saved("square_product")
    for total in (part["totals"]["duration"] for part in parts(data)):
        hooks = 3 * total["sum"]
        for field in ("sum", "unattributed", "overhead"):
            total[field] += hooks
        total["median"] += hooks // 10
    data["metrics"] = [metric for metric in data["metrics"] if metric["name"] != "task-clock"]
    assert kinds(data) == ["profiler-overhead"]


def product(times_too_slow=10):
    data = saved("square_product")
    for part in parts(data):
        part["rows"][0]["work"]["floor"]["compute"] /= times_too_slow
    return data


def test_hardware_counters_add_their_evidence():
    data = product()
    moved = 3 * 4 * 1536**2
    for name, count in [("cycles", 4 * 1536**3), ("instructions", 6 * 1536**3), ("cache-misses", 5 * moved // 64)]:
        add_metric(data, name, count)
    (finding,) = report_of(data).findings
    assert finding["kind"] == "below-roof"
    for evidence in ("1.50 instructions a cycle", "3 instructions for each operation", "the data 5 times over"):
        assert evidence in finding["text"]


def test_misses_in_a_nearer_cache_are_not_taken_for_traffic_to_memory():
    reports = []
    for cache in ("last-level", "L2"):
        data = product()
        add_metric(data, "cache-misses", 5 * 3 * 4 * 1536**2 // 64)
        data["metrics"][-1]["description"] = f"Misses in the {cache} cache"
        reports.append(report_of(data))
    last, nearer = reports
    assert "times over" in last.findings[0]["text"]
    assert "times over" not in nearer.findings[0]["text"] and "(Misses in the L2 cache)" in nearer.findings[0]["text"]
    assert 'is "Misses in the L2 cache" now' in str(last.diff(nearer))
    merged = opmeter.Report.merge(reports)
    assert "times over" not in merged.findings[0]["text"] and any("adds up" in note for note in merged.notes)


@pytest.mark.parametrize(
    ("times_too_slow", "slots", "kind", "share", "advice"),
    [
        (10, (20, 50, 20, 10), "below-roof", 0.5, "no branches"),
        (10, (20, 5, 60, 15), "below-roof", 0.6, "less code"),
        (10, (20, 5, 5, 70), "below-roof", None, "multiples of 16"),
        (1, (60, 35, 2, 3), "compute-bound", None, "quantisation"),
    ],
)
def test_the_top_down_counters_are_evidence_and_can_name_the_cause(times_too_slow, slots, kind, share, advice):
    data = product(times_too_slow)
    for name, count in zip(("retiring", "bad-spec", "fe-bound", "be-bound"), slots, strict=True):
        add_metric(data, f"topdown-{name}", count * 10**6)
    (finding,) = report_of(data).findings
    assert finding["kind"] == kind and advice in finding["text"]
    assert f"{slots[0]}% of issue slots retiring" in finding["text"]
    assert share is None or finding["share"] == pytest.approx(share, abs=0.01)


def test_a_row_far_above_its_roof_and_a_report_with_no_roofs_get_no_verdict():
    data = saved("square_product")
    data["phases"][0]["rows"][0]["work"]["floor"]["compute"] *= 3
    assert kinds(data) == []
    old = cli("explain", FIXTURES / "v1/report.json").stdout
    assert "has no roofs" in old and not any(kind in old for kind in KERNEL_VERDICTS)


def with_one_slow_call():
    """The sums of the model that transposes. One call of the first took a hundred times as long."""
    data = saved("transposes")
    for part in parts(data):
        time = next(row for row in part["rows"] if row["name"] == "Add_1")["values"]["duration"]
        lost = 100 * time["median"]
        time |= {"sum": time["sum"] + lost, "self": time["self"] + lost, "mean": time["mean"] + lost / 10}
        time["max"] = time["p99"] = lost
        for metric in ("duration", "task-clock"):
            part["totals"][metric]["sum"] += lost
        part["totals"]["task-clock"]["unattributed"] += lost
    return report_of(data)


def test_a_row_that_ranks_high_through_one_call_is_marked_and_the_median_ranks_it_rightly():
    report = with_one_slow_call()
    lines = report.table().splitlines()
    assert lines[2].startswith("Add_1") and [" !" in line for line in lines[2:7]] == [True] + [False] * 4
    assert [it["rows"] for it in report.findings if it["kind"] == "disturbed"] == [["Add_1"]]
    for statistic, first in [("median", "Transpose"), ("P99", "Add_1")]:
        header, _, top = report.table(sort=statistic, width=60).splitlines()[:3]
        assert top.startswith(first) and statistic.lower() in header.lower()
        figures = [row["values"]["duration"][statistic.lower()] for row in checked(report.json(sort=statistic))["rows"]]
        assert figures == sorted(figures, reverse=True)
    one_and_a_group = opmeter.Report.from_json(report.json().replace('"op": "Transpose"', '"op": "Alone"', 1))
    groups = checked(one_and_a_group.json(by="op", sort="median"))
    assert groups["rows"][0]["name"] == "Add" and "by its mean call" in groups["notes"][-1]


def test_grouping_keeps_the_findings_and_each_phase_has_its_own():
    report = report_of(saved("transposes"))
    grouped = opmeter.Report.from_json(report.json(by="model"))
    assert grouped.findings == report.findings and opmeter.Report.merge([grouped, grouped]).findings == []

    cases = {"big": saved("square_product"), "small": saved("transposes")}
    for name, data in cases.items():
        data["phases"][0]["phase"], data["findings"] = name, []
    merged = opmeter.Report.merge(map(report_of, cases.values()))
    stored = checked(merged)["findings"]
    times = [data["totals"]["duration"]["sum"] for data in cases.values()]
    (moving,) = [it for it in stored if it["kind"] == "data-movement"]
    assert moving["phase"] == "planted/small" and stored[0]["phase"] == "planted/big"
    assert moving["share"] == pytest.approx(report.findings[0]["share"] * times[1] / sum(times), abs=0.001)
    assert json.loads(merged.json(phase="small"))["findings"] == report.findings


@pytest.mark.parametrize("name", [*HOSTILE, "a`b*c*[d](e)"])
def test_a_name_stays_text(name):
    Path("r.json").write_text(json.dumps(saved("square_product")).replace('"MatMul_0"', json.dumps(name)))
    assert json.loads(module("explain", "r.json", "--format", "json").stdout)["findings"][0]["rows"] == [name]
    table, markdown = (cli("explain", "r.json", "--format", form).stdout for form in ("table", "markdown"))
    assert "\x1b" not in table + markdown and "\nline" not in table + markdown
    assert "<script" not in markdown.replace("\\<", "") and "[d](e)" not in markdown and "*c*" not in markdown


def test_a_function_gets_rates_from_the_work_that_it_is_given():
    x = np.ones((64, 64), np.float32)
    report = opmeter.profile_function(
        np.matmul, x, x, flops=2 * 64**3, bytes=3 * x.nbytes, number=3, metrics="os.cpu-time"
    )
    values = checked(report)["rows"][0]["values"]
    time = values["duration"]["mean"]
    assert values["gflops"]["value"] == pytest.approx(2 * 64**3 / time)
    assert values["bandwidth"]["value"] == pytest.approx(3 * x.nbytes / time)
    assert values["roof"]["value"] == pytest.approx(
        100 * values["gflops"]["value"] / checked(report)["peaks"][0]["gflops"], rel=0.01
    )
    assert len(values["roof"]["repeats"]) == 5
    only_bytes = opmeter.profile_function(x.copy, bytes=2 * x.nbytes).rows[0]["values"]
    assert only_bytes["gflops"]["status"] == "missing" and only_bytes["roof"]["value"] > 0
    findings = opmeter.profile_function(sorted, range(10**5), flops=0, metrics="duration").findings
    assert {finding["kind"] for finding in findings} <= {"disturbed"}
    for wrong, message in [({"flops": -1}, "negative"), ({"bytes": 1e30}, "at most"), ({"flops": "many"}, "many")]:
        with pytest.raises(opmeter.Error, match=message):
            opmeter.profile_function(x.copy, **wrong)


@pytest.mark.parametrize(
    ("case", "kind"),
    [("product_in_a_session", "compute-bound"), ("dot_in_numpy", "memory-bound"), ("product_in_python", "below-roof")],
)
def test_a_function_gets_the_same_verdicts(case, kind):
    assert kinds(saved(case))[0] == kind


@pytest.mark.parametrize("megabytes", [80, 8])
def test_a_temporary_shows_in_the_peak_memory_also_where_malloc_would_keep_it(megabytes):
    report = opmeter.profile_function(lambda: np.ones(megabytes * 10**6, np.uint8).size, metrics="os.peak-memory")
    assert report.totals["os.peak-memory"]["value"] == pytest.approx(megabytes * 10**6, abs=3 * 10**6)


def test_page_faults_of_a_shape_that_came_once_are_no_finding():
    data = saved("fresh_memory")
    assert kinds(data)[0] == "allocation"
    for part in parts(data):
        part["totals"]["page-faults"]["median"] = 0
        for value in (value for row in part["rows"] for value in row["values"].values()):
            value["calls"] = 1
    assert "allocation" not in kinds(data)


def test_reports_with_different_threads_do_not_name_their_mean_peak_as_one_of_theirs():
    one, two = saved("square_product"), saved("square_product")
    two["phases"][0]["threads"] = two["peaks"][0]["threads"] = 2
    assert "average over the merged" in opmeter.Report.merge([report_of(one), report_of(two)]).findings[0]["text"]


def test_a_slow_product_whose_data_is_in_a_near_cache_is_not_memory_bound():
    data = saved("vector_by_weights")
    floor = data["phases"][0]["rows"][0]["work"]["floor"]
    floor |= {"level": "L2", "memory": floor["memory"] / 10}
    assert kinds(data) == ["below-roof"]
