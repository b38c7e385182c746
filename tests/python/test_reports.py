"""`opmeter report`, and each format as other programs read it."""

import csv
import io
import json
import os
import re
from pathlib import Path

import pytest
from support import FIXTURES, HOSTILE, checked, cli, row

from opmeter import Report
from opmeter.tvm._profiling import Report as TvmReport

TVM = FIXTURES / "tvm"
SAVED = FIXTURES / "v1/report.json"


def converted(path, format, *flags, **options):
    return cli("report", path, "--format", format, *flags, **options).stdout


def hostile_report():
    data = json.loads(SAVED.read_text())
    for it, name in zip(data["rows"], HOSTILE, strict=False):
        it.update(name=name, op=name, shapes=name)
    data["notes"], data["configuration"]["model"] = HOSTILE, HOSTILE[5]
    Path("hostile.json").write_text(json.dumps(data))
    return "hostile.json"


def test_the_reports_of_the_rust_tests_meet_the_schema():
    reports = list(Path(os.environ.get("OPMETER_TEST_REPORTS", "none")).glob("*.json"))
    if not reports:
        pytest.skip("the Rust tests did not run first")
    assert all(checked(report)["version"] == 1 for report in reports)


@pytest.mark.parametrize("name", ["cpu_small", "empty", "collector_hash", "two_devices_nested"])
def test_tvms_json_and_csv_come_back_as_they_were_and_its_numbers_become_ours(name):
    path = TVM / f"{name}.json"
    original = json.loads(path.read_text())
    assert json.loads(converted(path, "tvm-json")) == original
    assert converted(path, "tvm-csv") == (TVM / f"{name}.csv").read_text()
    data = checked(converted(path, "json"))
    for it in data["rows"]:
        key = [{"string": it[field]} if it[field] else None for field in ("name", "device", "shapes")]
        calls = [
            call for call in original["calls"] if [call.get(k) for k in ("Name", "Device", "Argument Shapes")] == key
        ]
        assert it["values"]["duration"]["sum"] == round(
            sum(1000 * call["Duration (us)"]["microseconds"] for call in calls)
        )
    assert sum(it["calls"] for it in data["rows"]) == len(original["calls"])


@pytest.mark.parametrize("name", ["cpu_small", "empty", "collector_hash"])
def test_tvms_tables_match_to_the_character(name):
    report = TvmReport.from_json((TVM / f"{name}.json").read_text())
    assert report.table(sort=False, aggregate=False) == (TVM / f"{name}.flat.txt").read_text()
    if name != "collector_hash":
        assert converted(TVM / f"{name}.json", "tvm-table") == (TVM / f"{name}.table.txt").read_text()


def test_tvms_mistakes_are_not_repeated():
    lines = [line.split() for line in converted(TVM / "collector_hash.json", "tvm-table").splitlines()]
    assert [line[0] for line in lines[1:4]] == ["fused_conv2d", "fused_conv2d", "fused_dense_1"]
    assert lines[1][1:3] == ["611.64", "62.79"] and "0.83" not in lines[1]
    lines = [line.split() for line in converted(TVM / "two_devices_nested.json", "tvm-table").splitlines()]
    assert lines[1][:2] == ["block", "1454.84"] and lines[7][0] == "Sum"
    assert [float(number) for number in lines[7][1:3]] == pytest.approx([1454.838 + 30.327, 98.70], abs=0.01)
    block = row(checked(converted(TVM / "two_devices_nested.json", "json")), "block")["values"]["duration"]
    assert (block["self"], block["status"]) == (1454838 - 802254 - 604824, "estimated")


def test_hostile_names_stay_text_in_every_format():
    path = hostile_report()
    assert [it["name"] for it in checked(converted(path, "json"))["rows"][: len(HOSTILE)]] == HOSTILE
    assert {event["name"] for event in json.loads(converted(path, "trace"))["traceEvents"]} >= set(HOSTILE)
    assert {call["Name"]["string"] for call in json.loads(converted(path, "tvm-json"))["calls"]} >= set(HOSTILE)
    for format, column in [("csv", "name"), ("tvm-csv", "Name")]:
        found = {line[column] for line in csv.DictReader(io.StringIO(converted(path, format)))}
        assert found >= {name.replace("=", "'=", name.startswith("=")) for name in HOSTILE} and "=1+1" not in found
    for done in [
        cli("report", path, "--all"),
        cli("report", path, "--format=tvm-table"),
        cli("report", path, "--all", "--format=markdown"),
        cli("diff", path, path, "--all"),
    ]:
        assert "\x1b" not in done.stdout + done.stderr and "new\\nline" in done.stdout and "矩阵" in done.stdout


@pytest.mark.parametrize("format", ["table", "json", "csv", "html", "trace", "tvm-json", "tvm-csv", "tvm-table"])
def test_the_bytes_do_not_depend_on_saving_or_the_locale(format):
    data = json.loads(SAVED.read_text())
    data["rows"][0]["values"]["page-faults"]["sum"] = data["calls"][0]["values"][2] = 2**53 + 1
    data["rows"][0]["values"]["busy"]["value"] = 0.1 + 0.2
    Path("a.json").write_text(json.dumps(data))
    cli("report", "a.json", "-o", "b.json")
    text = converted("b.json", format, env={"LC_ALL": "de_DE.UTF-8"})
    assert text == converted("a.json", format, env={"LC_ALL": "C"})
    assert format not in ("json", "csv", "trace") or "9007199254740993" in text
    assert format not in ("json", "csv", "html", "tvm-json") or "0.30000000000000004" in text


def test_the_csv_has_the_jsons_numbers():
    lines, data = list(csv.DictReader(io.StringIO(converted(SAVED, "csv")))), checked(SAVED)
    for line, it in zip(lines, data["rows"], strict=False):
        assert int(line["duration self"]) == it["values"]["duration"]["self"] and line["cycles (count)"] == ""
        assert float(line["busy (ratio)"]) == it["values"]["busy"]["value"]
    assert sum(int(line["duration self"]) for line in lines[:-1]) == int(lines[-1]["duration self"])


def test_a_trace_follows_the_format_with_real_times_nesting_and_threads():
    import tvm_models

    import opmeter.tvm

    vm, inputs = tvm_models.vm("recursive"), tvm_models.inputs("recursive")
    report = opmeter.tvm.profile(vm, "main", *inputs, metrics="page-faults", runs=2, keep_calls=True)
    report.save("r.trace.json")
    events = [event for event in json.loads(Path("r.trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(events) == 2 + sum(it["calls"] for it in report.rows) and events[0]["ts"] == 0
    assert [event["name"] for event in events if event["cat"] == "run"] == ["main", "main"]
    ends, deepest = [], 0
    for event in events:
        assert event["tid"] == os.getpid() and isinstance(event["pid"], int) and "page-faults" in event["args"]
        start, length = round(1000 * event["ts"]), round(1000 * event["dur"])
        ends = [end for end in ends if end > start]
        # Events of one thread must nest: none may end after one that is around it.
        assert length == event["args"]["duration"] and all(start + length <= end for end in ends)
        ends.append(start + length)
        deepest = max(deepest, len(ends))
    assert deepest == 6
    assert "--keep-calls" in cli("report", TVM / "cpu_small.json", "--format", "trace", status=1).stderr


def test_files_merge_with_exact_sums_and_views_apply():
    merged = checked(cli("report", SAVED, SAVED, SAVED, "--format", "json").stdout)
    assert merged["totals"]["duration"]["sum"] == 3 * checked(SAVED)["totals"]["duration"]["sum"]
    assert "cpu_small.json" in cli("report", SAVED, TVM / "cpu_small.json", status=1).stderr
    data = checked(converted(SAVED, "json", "--by", "op", "--filter", "matmul", "--exclude", "pack", "--sort", "busy"))
    assert [it["name"] for it in data["rows"]] == ["OptMatMul", "(filtered out)"]
    assert (
        checked(converted(SAVED, "json", "--subtract-overhead"))["totals"]["duration"]["sum"]
        < merged["totals"]["duration"]["sum"] / 3
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (SAVED.read_text()[:3000], r"truncated, at line \d+ column"),
        ("name,calls\n", "not a report"),
        ('{"a": 1}', "not a report"),
        ('{"traceEvents": []}', "it is a trace"),
        (SAVED.read_text().replace('"version": 1', '"version": 2'), "`version` is 2.*upgrade"),
        (SAVED.read_text().replace('"calls": 2', '"calls": "two"', 1), r"damaged.*line \d+"),
        (SAVED.read_text().replace('"row": 0', '"row": 999', 1), r"`calls\[0\]`"),
        ('{"a":' * 100000, "truncated|recursion"),
    ],
    ids=range(9),
)
def test_a_bad_report_says_which_and_where(text, cause):
    Path("r.json").write_text(text)
    assert re.search(f"cannot read r.json: .*({cause})", cli("report", "r.json", status=1).stderr)


@pytest.mark.parametrize("path", [SAVED, TVM / "collector_hash.json"])
def test_a_report_reads_the_same_however_it_was_saved_again(path):
    data = json.loads(path.read_text())
    data["later"] = data["calls"][0]["later"] = [{"a": None}]
    text = json.dumps(data, sort_keys=True, indent="\t").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        Path("r.json").write_bytes(text.encode(encoding))
        assert converted("r.json", "json") == converted(path, "json")
    assert Report.from_json("\ufeff" + text).json() == Report.load(path).json()
