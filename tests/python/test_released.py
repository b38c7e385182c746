"""What was released keeps working. `tests/fixtures/v1` holds what the first release had, and is never edited.

The Rust programs there run with the Rust tests, and `test_c.py` builds plugins and a host against its headers.
"""

import json
import re
import shutil
from pathlib import Path

import surface
from support import BUILD, FIXTURES, MODEL, cc, checked, cli, names, profiled, run

from opmeter._bridge import LIBRARY

V1 = FIXTURES / "v1"


def test_every_python_name_parameter_and_flag_is_still_there():
    released, current = set((V1 / "surface.txt").read_text().splitlines()), surface.facts(BUILD / "opmeter")
    assert sorted(released - current) == []
    functions = {fact.split()[0] for fact in released}
    assert [it for it in current - released if it.split()[0] in functions and it.endswith("required")] == []


def test_every_c_function_keeps_its_prototype_and_is_exported():
    header = re.sub(r"//.*", "", (V1 / "opmeter.h").read_text())
    prototypes = re.findall(r"^\w[\w *]*\bopmeter_\w+\([^;]*;", header, re.M)
    functions = [re.search(r"\b(opmeter_\w+)\(", prototype)[1] for prototype in prototypes]
    assert len(functions) == 20
    # C refuses a second declaration that differs from the first, and the linker refuses a name that is not exported.
    addresses = ", ".join(f"(void (*)(void)){name}" for name in functions)
    source = ['#include "opmeter.h"', *prototypes, f"void (*all[])(void) = {{{addresses}}};", "int main(void) {}"]
    Path("released.c").write_text("\n".join(source))
    run(cc("released.c", "./released", LIBRARY))


def test_a_config_means_the_same():
    data = profiled("--config", V1 / "config.toml")
    assert names(data) == ["duration", "cycles", "PAPI_TOT_INS", "page-faults", "task-clock", "busy"]
    assert [data["configuration"][key] for key in ("runs", "warmup", "perf.threads")] == [3, 1, "caller"]
    assert len(data["calls"]) == 5


def test_every_config_key_and_collector_option_is_still_taken():
    cli("run", MODEL, "--config", shutil.copy(V1 / "every_key.toml", "."))
    assert checked(Path("every_key.json"))["configuration"]["runs"] == 1


def test_a_report_opens_whole():
    assert checked(cli("report", V1 / "report.json", "--format", "json").stdout) == checked(V1 / "report.json")


def fields(value, path=""):
    """The path and the JSON type of everything in a value."""
    if isinstance(value, dict):
        return {it for key, inner in value.items() for it in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {it for inner in value for it in fields(inner, f"{path}[]")}
    return {(path, type(value).__name__)}


def test_a_new_report_has_every_field_of_a_released_one_and_its_rows_still_match():
    released = json.loads((V1 / "report.json").read_text())
    Path("c.toml").write_text('metrics = "cycles, page-faults"\n[derived]\nbusy = "{task-clock} / {duration}"')
    current = profiled("--config", "c.toml", "--runs", 2, "--keep-calls=45")
    # Only a machine with no PMU gives a reason for `cycles`, and leaves its values out.
    lacking = {path for path, _ in fields(released) - fields(current)}
    assert lacking <= ({".metrics[].reason", ".calls[].values[]"} if "sum" in current["totals"]["cycles"] else set())
    old, new = (next(it for it in data["rows"] if it["name"] == "attn.softmax") for data in (released, current))
    assert [old[key] for key in ("op", "device", "shapes")] == [new[key] for key in ("op", "device", "shapes")]


def test_the_csv_keeps_its_columns():
    header = cli("report", V1 / "report.json", "--format", "csv").stdout.splitlines()[0]
    assert header.startswith((V1 / "csv_header.txt").read_text().strip())
