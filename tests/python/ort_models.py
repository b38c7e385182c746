"""Small ONNX models, and what the tests of ONNX Runtime share."""

import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
from support import onnx_file

TOKENS = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 16), np.int64))
IMAGE = {"image": np.ones((1, 3, 64, 64), np.float32)}
CPU = ["CPUExecutionProvider"]


def loop_model():
    body = "b (int64 k, bool go, float[256, 256] v) => (bool more, float[256, 256] w)"
    body += "{ [again] more = Identity(go) \n [product] p = MatMul(v, v) \n [squash] w = Tanh(p) }"
    nodes = f"go = Constant <value = bool {{1}}> () \n [loop] y = Loop <body = {body}> (n, go, x)"
    nodes += "\n [pick] z = Gather(y, i)"
    path = onnx_file("loop.onnx", f"g (float[256, 256] x, int64 n, int64[1] i) => (float[1, 256] z) {{ {nodes} }}")
    return path, {"x": np.eye(256, dtype=np.float32), "n": np.array(3), "i": np.array([0])}


def options(threads=1):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return options


def chain(path, nodes):
    """A model of this many nodes, for inputs of any length."""
    Path(path).parent.mkdir(exist_ok=True)
    steps = "\n".join(f"v{at + 1} = {('Sin', 'Cos')[at % 2]}(v{at})" for at in range(nodes))
    return onnx_file(path, f"chain (float[n] v0) => (float[n] v{nodes}) {{ {steps} }}")


def vector(length=1):
    return {"v0": np.ones(length, np.float32)}


def own_node_events(path):
    """The nodes' events in a profile that ONNX Runtime wrote."""
    return [event for event in json.loads(Path(path).read_text()) if event["cat"] == "Node"]


def account(data):
    """The counts of runs that are not zero."""
    return {reason: count for reason, count in data["runs"].items() if count}
