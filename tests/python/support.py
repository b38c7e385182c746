"""What the tests share. `scripts/test` builds the workspace and installs the wheel before they run."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jsonschema
import pytest
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["OPMETER_TEST_BUILD"])
INSTALLED = Path(sys.executable).with_name("opmeter")
MODEL = ROOT / "examples/model.onnx"
FIXTURES = ROOT / "tests/fixtures"
# Every report must meet today's schema, and that of the first release too.
SCHEMAS = [
    jsonschema.Draft202012Validator(json.loads((folder / "report.schema.json").read_text()))
    for folder in (ROOT / "docs", FIXTURES / "v1")
]
# For 128 tokens, in each of its six layers: four projections, two feed-forward products, and the scores and their mix.
MINILM_MULTIPLY_ADDS = 6 * (4 * 128 * 384 * 384 + 2 * 128 * 384 * 1536 + 2 * 128 * 128 * 384)
HOSTILE = [
    'q"uote',
    "back\\slash",
    "com,ma",
    "new\nline",
    "矩阵",
    "</script><script>window.hacked=1</script>",
    "=1+1",
    "../x",
    "\x1b[31mred",
]


def need(found, what):
    """Skips a test whose tool is missing; in CI, fails it."""
    if not found:
        (pytest.fail if os.environ.get("OPMETER_REQUIRE_ALL") else pytest.skip)(f"{what} is not here")
    return found


def tool(name):
    return need(shutil.which(name), name)


def minilm():
    return need(os.environ.get("OPMETER_TEST_MINILM"), "MiniLM")


def hub_model(repository, file):
    """The path of a file on Hugging Face, which is downloaded once."""
    try:
        return hf_hub_download(repository, file)
    except Exception:
        return need(None, f"{repository}/{file}")


def run(*command, status=0, env=None, **options):
    """Runs a command, and checks its status and that no panic shows."""
    env = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, timeout=2400, **options)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    assert "panicked at" not in done.stderr
    return done


@contextmanager
def start_as_from_a_terminal(*command, env=None, **options):
    """Starts a command in a process group of its own, with no signal ignored. Nothing of it outlives the block."""

    def reset_signals():
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options |= {"env": {**os.environ, **(env or {})}, "start_new_session": True, "preexec_fn": reset_signals}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def cli(*arguments, **options):
    return run(BUILD / "opmeter", *arguments, **options)


def installed(*arguments, **options):
    """The command that the wheel installs."""
    return run(INSTALLED, *arguments, **options)


def module(*arguments, **options):
    return run(sys.executable, "-m", "opmeter", *arguments, **options)


def checked(report):
    """A report's data, once it has met the schemas, its rows add up to its totals, and its phases to the whole."""
    text = report.read_text() if isinstance(report, Path) else report if isinstance(report, str) else report.json()
    data = json.loads(text)
    for schema in SCHEMAS:
        schema.validate(data)
    for part in [data, *data.get("phases", [])]:
        for name, total in part["totals"].items():
            if "sum" in total:
                in_rows = sum(row["values"][name].get("self", 0) for row in part["rows"])
                assert in_rows + total["unattributed"] == total["sum"]
    for reason, count in data.get("runs", {}).items():
        assert sum(phase["runs"][reason] for phase in data.get("phases", [])) == count
    return data


def profiled(*arguments, model=MODEL, **options):
    """The report of `opmeter run`. Its total time is held against this process's clock."""
    began = time.perf_counter_ns()
    data = checked(cli("run", model, "--format", "json", *arguments, **options).stdout)
    assert data["totals"].get("duration", {}).get("sum", 0) < time.perf_counter_ns() - began
    return data


def blocks(page, language):
    """The blocks of code in a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def row(data, name):
    return next(row for row in data["rows"] if row["name"] == name)


def counted_runs(data):
    """How many runs each `MODEL/PHASE` counted."""
    return {f"{it['model']}/{it['phase']}": it["runs"]["counted"] for it in data["phases"]}


def names(data):
    return [metric["name"] for metric in data["metrics"]]


def cc(source, output, *flags, compiler="cc"):
    includes = [f"-I{ROOT}/sdk/include", f"-I{ROOT}/capi/include"]
    run(compiler, "-Wall", "-Wextra", "-Werror", "-O1", "-g", source, *flags, *includes, "-o", output)
    return output


def onnx_file(path, graph, node_names=()):
    # PyTorch's tests share this file, and their environment has no ONNX.
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> {graph}')
    for node, name in zip(model.graph.node, node_names, strict=False):
        node.name = name
    onnx.save(model, path)
    return path
