"""Programs that know nothing of opmeter, for the tests of `opmeter record`."""

import sys
import textwrap
from pathlib import Path

from support import INSTALLED, checked, onnx_file, run

# Each gives a program `make()`, which makes a session or a VM and returns a function that runs it once.
MAKERS = {
    "ort": """
import numpy, onnxruntime
def make(path="m.onnx", threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda size=4: session.run(None, {"x": numpy.ones(size, "f")})
""",
    "tvm": f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import tvm_models
def make():
    main, inputs = tvm_models.vm("mlp")["main"], tvm_models.inputs("mlp")
    return lambda: main(*inputs)
""",
}
# A web app for gunicorn. Its path is the size of the input, and the model takes only 4.
APP = """
model = make()
def app(environ, start_response):
    try:
        model(int(environ["PATH_INFO"][1:]))
    except Exception:
        start_response("400 Bad Request", [])
    else:
        start_response("200 OK", [])
    return [str(os.getpid()).encode()]
"""
# The two ways to profile a script.
FRONT_ENDS = {
    "record": lambda *flags: [INSTALLED, "record", *flags, "--", sys.executable],
    "script": lambda *flags: [sys.executable, "-m", "opmeter", *flags],
}


def write_program(body, executor="ort", name="program.py"):
    onnx_file("m.onnx", "g (float[4] x) => (float[4] z) { y = Exp(x) z = Relu(y) }", ["exp", "relu"])
    Path(name).write_text("import os, signal, sys, time\n" + MAKERS[executor] + textwrap.dedent(body))
    return name


def report():
    return checked(Path("r.json"))


def recorded(*command, flags=(), **options):
    """The finished `opmeter record`. It has saved `r.json`."""
    return run(INSTALLED, "record", "-o", "r.json", *flags, "--", *command, **options)


def runs_and_calls(data):
    """Each model has one node called `relu`."""
    return data["runs"]["counted"], sum(it["calls"] for it in data["rows"] if it["name"] == "relu")
