"""What the tests of llama.cpp share. `scripts/test llama` installs it before they run."""

import os
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from support import ROOT, cc, checked, installed, run

PREFIX = Path(os.environ["OPMETER_TEST_LLAMA"])
PYTHON = os.environ["OPMETER_TEST_LLAMA_PYTHON"]
LINKING = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-Wl,--allow-shlib-undefined"]
# The default sizes of `examples/make_gguf.py`.
BLOCKS, WIDTH, HIDDEN, VOCABULARY, HEADS, HEAD_SIZE = 4, 256, 768, 1024, 4, 64
ATTENTION_WEIGHTS = BLOCKS * (2 * WIDTH * WIDTH + 2 * WIDTH * WIDTH // 2)
FEED_FORWARD_WEIGHTS = BLOCKS * 3 * WIDTH * HIDDEN
OUTPUT_WEIGHTS = VOCABULARY * WIDTH
WEIGHTS = ATTENTION_WEIGHTS + FEED_FORWARD_WEIGHTS + OUTPUT_WEIGHTS

_SHARED = tempfile.TemporaryDirectory()


@cache
def model(*flags):
    path = Path(tempfile.mkdtemp(dir=_SHARED.name), "tiny.gguf")
    run(sys.executable, ROOT / "examples/make_gguf.py", path, *flags)
    return path


@cache
def program():
    """`tests/c/llama.c`, which says what it takes."""
    headers = "".join((PREFIX / "include" / name).read_text() for name in ("llama.h", "ggml.h"))
    version = [f"-DHAS_{it}" for it in ("LLAMA_FLASH_ATTN_TYPE_ENABLED", "GGML_TENSOR_FLAG_COMPUTE") if it in headers]
    flags = [*version, *LINKING, "-Wno-deprecated-declarations", "-lllama", "-lggml-base"]
    return cc(ROOT / "tests/c/llama.c", Path(_SHARED.name, "llama"), *flags)


def stock(name):
    return PREFIX / "bin" / name


def record(*command, flags=(), **options):
    """What the command did, and its report."""
    done = installed("record", *flags, "-o", "r.json", "--", *command, **options)
    assert "error:" not in done.stderr
    return done, checked(Path("r.json"))


def recorded(*words, flags=(), file=None, **options):
    """The report of `program`, whose output must be as it is alone."""
    command = [program(), file or model(), *words]
    done, data = record(*command, flags=flags, **options)
    assert done.stdout == run(*command, **options).stdout
    return data


def phase(data, name):
    (found,) = (it for it in data["phases"] if it["phase"] == name)
    return found


def runs(data):
    """For each phase, the reasons that have any runs."""
    return {it["phase"]: {reason: count for reason, count in it["runs"].items() if count} for it in data["phases"]}


def calls_by_operator(part):
    """A fused row counts for each of its operators."""
    calls = Counter()
    for row in part["rows"]:
        for op in row["op"].split("+"):
            calls[op] += row["calls"]
    return calls


def total(rows, metric):
    return sum(row["values"][metric]["sum"] for row in rows)


def products_with_weights(part):
    return [row for row in part["rows"] if row["op"].startswith("MUL_MAT") and row["weights"]["bytes"]]
