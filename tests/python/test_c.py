"""The C ABI and the C API."""

import re
from pathlib import Path

import pytest
from support import BUILD, FIXTURES, MODEL, ROOT, cc, checked, cli, counted_runs, profiled, run, tool

from opmeter._bridge import LIBRARY


def plugin(fault, *flags):
    return cc(ROOT / "tests/c/plugin.c", f"./{fault}.so", "-std=c99", "-shared", "-fPIC", f"-DFAULT={fault}", *flags)


def host(source=ROOT / "tests/c/host.c"):
    """Linked with the wheel's library, and for the tests' own host, compiled against the 1.0 headers."""
    Path("libopmeter.so").symlink_to(LIBRARY)
    frozen = [f"-I{FIXTURES}/v1"] if "tests" in source.parts[-3:] else []
    return cc(source, "./host", *frozen, "-L.", "-lopmeter", "-Wl,-rpath,$ORIGIN")


@pytest.mark.parametrize("flags", [("cc", "-std=c99"), ("c++", "-std=c++11", "-xc++")])
def test_the_headers_compile_as_c99_and_cpp_and_keep_the_layout_of_1_0(flags):
    checks = []
    for line in (FIXTURES / "v1/layout.txt").read_text().splitlines()[1:]:
        (record, size), *fields = (word.split("=") for word in line.split())
        checks.append(f"sizeof({record}) {'>=' if ['size', '0'] in fields else '=='} {size}")
        checks += [f"offsetof({record}, {field}) == {offset}" for field, offset in fields]
    checks += [
        f"{name} == {value}"
        for name, value in re.findall(
            r"#define (OPMETER_(?!ABI_MINOR)\w+) (\d\w*)", (FIXTURES / "v1/opmeter_plugin.h").read_text()
        )
    ]
    arrays = "".join(f"typedef char check{at}[{check} ? 1 : -1];\n" for at, check in enumerate(checks))
    example = ROOT / "examples/c-collector/cpu_time.c"
    Path("check.c").write_text(f'#undef _POSIX_C_SOURCE\n#include "{example}"\n#include "opmeter.h"\n{arrays}')
    includes = [f"-I{ROOT}/sdk/include", f"-I{ROOT}/capi/include"]
    run(*flags, "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *includes, "check.c", "-o", "check.so")
    assert len(checks) > 100 and "passed every check" in cli("plugin", "check", "check.so").stdout


@pytest.mark.parametrize("fault", ["NONE", "SHORTER", "LONGER"])
def test_a_table_of_any_length_works_when_built_against_the_1_0_header(fault):
    data = profiled("--plugin", plugin(fault, f"-I{FIXTURES}/v1"), "-e", "reads", "--runs", 3)
    assert all(row["values"]["reads"]["sum"] == 3 for row in data["rows"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("NO_SYMBOL", "does not export `opmeter_plugin_entry`"),
        ("NO_DESCRIPTOR", "null descriptor"),
        ("MAJOR", "built for ABI 2.0"),
        ("NO_STOP", "`stop` is null"),
        ("TINY", "size is under"),
        ("DUPLICATE", "`reads` twice"),
        ("TEXT", "does not load as a shared library"),
        ("ABSENT", "No such file"),
    ],
)
def test_a_bad_plugin_is_refused_by_file_and_cause(fault, cause):
    if fault == "NO_SYMBOL":
        Path(plugin("NONE", "-Dopmeter_plugin_entry=other")).rename("NO_SYMBOL.so")
    elif fault == "TEXT":
        Path("TEXT.so").write_text("not a library\n" * 20)
    elif fault != "ABSENT":
        plugin(fault)
    error = cli("run", MODEL, "--plugin", f"{fault}.so", status=1).stderr
    assert f"{fault}.so" in error and cause in error


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [
        ("MAJOR", "ABI", "ABI 2.0"),
        ("DUPLICATE", "declarations", "twice"),
        ("CRASH", "nesting", "SIGABRT"),
        ("HANG", "nesting", "hung"),
        ("BACKWARDS", "monotonic", "goes backwards"),
        ("UNWRITTEN", "slots", "unwritten"),
        ("OVERRUN", "slots", "more slots"),
        ("NO_CANCEL", "cancel", "too many open calls"),
    ],
)
def test_plugin_check_finds_each_fault(fault, check, cause):
    text = cli("plugin", "check", plugin(fault), "--timeout", 3 if fault == "HANG" else 60, status=1).stdout
    assert re.search(rf"FAILED +{check} .*{cause}", text)


@pytest.mark.parametrize("name", ["time", "perf", "os", "tensors", "example_device_timer", "example_rust_collector"])
def test_our_own_plugins_pass_the_check(name):
    if "rust" in name and not Path("/proc/thread-self/schedstat").exists():
        pytest.skip("this kernel has no schedstat")
    library = BUILD / (f"lib{name}.so" if "example" in name else f"libopmeter_plugin_{name}.so")
    assert re.search(r"one start and stop takes \d+ ns", cli("plugin", "check", library, "--timeout", 120).stdout)


def test_a_plugin_that_panics_shows_only_a_note():
    Path("c.toml").write_text("[collectors.faulty]\npanic_at = 3")
    done = cli("run", MODEL, "--plugin", BUILD / "libopmeter_test_plugin.so", "--config", "c.toml")
    assert "`faulty` failed and was retired: it panicked: told to" in done.stderr


def test_the_example_host():
    done = run(
        host(ROOT / "examples/c-host/host.c"), env={"OPMETER_METRICS": "page-faults", "OPMETER_OUTPUT": "r.json"}
    )
    data = checked(Path("r.json"))
    rows = [(row["name"], row["shapes"], row["calls"]) for row in data["rows"]]
    assert sorted(rows) == [("layer1", "float32[1, 256]", 11), ("layer1.relu", "", 11)] and "page-faults" in done.stdout
    assert counted_runs(data) == {"tiny/first": 1, "tiny/steady": 10}


def test_a_c_function_that_touches_256_pages():
    data = checked(run(host(), "function", "metrics = 'page-faults'").stdout)
    assert data["rows"][0]["values"]["page-faults"]["median"] == 256


def test_misuse_is_an_error_and_no_crash():
    assert not run(host(), "misuse", "").stderr


def test_under_valgrind_2000_profilers_leave_no_more_memory_than_a_few():
    config = f"metrics = 'reads, page-faults, os.read-bytes, tensors.bytes'\nplugins = ['{plugin('NONE')}']"
    command = [tool("valgrind"), "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite", host()]
    few, many = (re.search(r"in use at exit: (.*)", run(*command, count, config).stderr)[1] for count in (1, 2000))
    assert few == many
