"""Writes model.onnx: a small image classifier with a convolutional stem and one attention block."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, TOKENS, CLASSES = 64, 4, 256, 10

random = np.random.default_rng(0)
nodes: list[onnx.NodeProto] = []
weights: list[onnx.TensorProto] = []


def constant(values: Any, dtype: type = np.float32) -> str:
    name = f"w{len(weights)}"
    weights.append(numpy_helper.from_array(np.asarray(values, dtype=dtype), name))
    return name


def weight(*shape: int, fan_in: int) -> str:
    return constant(random.standard_normal(shape) / np.sqrt(fan_in))


def node(name: str, op: str, *inputs: str, **attributes: Any) -> str:
    nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
    return name


def conv(name: str, x: str, before: int, after: int, stride: int) -> str:
    kernel, bias = weight(after, before, 3, 3, fan_in=9 * before), weight(after, fan_in=100)
    return node(f"{name}.relu", "Relu", node(name, "Conv", x, kernel, bias, pads=[1] * 4, strides=[stride] * 2))


def dense(name: str, x: str, before: int, after: int) -> str:
    product = node(name, "MatMul", x, weight(before, after, fan_in=before))
    return node(f"{name}.bias", "Add", product, weight(after, fan_in=100))


def reshape(name: str, x: str, shape: list[int]) -> str:
    return node(name, "Reshape", x, constant(shape, np.int64))


def norm(name: str, x: str) -> str:
    return node(name, "LayerNormalization", x, constant(np.ones(WIDTH)), constant(np.zeros(WIDTH)))


def heads(name: str, x: str, order: list[int]) -> str:
    split = reshape(f"{name}.split", dense(name, x, WIDTH, WIDTH), [-1, TOKENS, HEADS, WIDTH // HEADS])
    return node(f"{name}.heads", "Transpose", split, perm=order)


def attention(x: str) -> str:
    query, key = heads("attn.query", x, [0, 2, 1, 3]), heads("attn.key", x, [0, 2, 3, 1])
    scores = node("attn.scale", "Mul", node("attn.scores", "MatMul", query, key), constant((WIDTH // HEADS) ** -0.5))
    focus = node("attn.softmax", "Softmax", scores, axis=-1)
    mixed = node("attn.mix", "MatMul", focus, heads("attn.value", x, [0, 2, 1, 3]))
    joined = reshape("attn.join", node("attn.tokens", "Transpose", mixed, perm=[0, 2, 1, 3]), [-1, TOKENS, WIDTH])
    return dense("attn.out", joined, WIDTH, WIDTH)


def main() -> None:
    x = conv("stem.conv3", conv("stem.conv2", conv("stem.conv1", "image", 3, 32, 2), 32, 32, 1), 32, WIDTH, 2)
    x = node("tokens", "Transpose", reshape("flatten", x, [-1, WIDTH, TOKENS]), perm=[0, 2, 1])
    x = node("attn.residual", "Add", x, attention(norm("attn.norm", x)))
    hidden = node("mlp.tanh", "Tanh", dense("mlp.up", norm("mlp.norm", x), WIDTH, 4 * WIDTH))
    x = node("mlp.residual", "Add", x, dense("mlp.down", hidden, 4 * WIDTH, WIDTH))
    pooled = node("pool", "ReduceMean", x, axes=[1], keepdims=0)
    node("classes", "Softmax", dense("head", pooled, WIDTH, CLASSES), axis=-1)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 64, 64])
    classes = helper.make_tensor_value_info("classes", TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(nodes, "example", [image], [classes], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("model.onnx"))


if __name__ == "__main__":
    main()
