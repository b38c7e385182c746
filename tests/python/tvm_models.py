"""Small Relax programs, each compiled once."""

from functools import cache

import numpy as np
import tvm
from tvm import relax
from tvm.script import from_source

HEAD = "@I.ir_module\nclass Module:"
SOURCES = {
    "mlp": """
    @R.function
    def main(x: R.Tensor((1, 64), "float32"), w: R.Tensor((64, 64), "float32")):
        return R.matmul(R.nn.relu(R.matmul(x, w)), w)
""",
    "tuples": """
    @R.function
    def main(x: R.Tensor((1, 64), "float32"), w: R.Tensor((64, 64), "float32")):
        y = R.matmul(x, w)
        return ((y, R.exp(x)), (R.add(x, y),))
""",
    "symbolic": """
    @R.function
    def main(x: R.Tensor(("n", 64), "float32"), w: R.Tensor((64, 64), "float32")):
        return R.nn.relu(R.matmul(x, w))
""",
    "recursive": """
    @R.function
    def main(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if R.greater(n, R.const(0, "int32")):
            total = R.add(n, Module.main(R.subtract(n, R.const(1, "int32"))))
        else:
            total = n
        return total
""",
    "nan": """
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        return R.exp(R.negative(R.sqrt(R.tanh(x))))
""",
    "two": """
    @R.function
    def first(x: R.Tensor((2, 4), "float32")):
        return R.divide(x, R.subtract(x, x))

    @R.function
    def second(x: R.Tensor((2, 4), "float32")):
        return R.tanh(x)
""",
    "throws": """
    @R.function(pure=False)
    def main(x: R.Tensor((2, 3), "float32")):
        y = R.exp(x)
        z = R.call_packed("test.maybe_throw", y, ty_args=R.Tensor((2, 3), "float32"))
        return R.tanh(z)
""",
    "in_place": """
    @R.function(pure=False)
    def main(x: R.Tensor((2, 3), "float32")):
        y = R.exp(x)
        z = R.call_packed("test.add_one_in_place", y, ty_args=R.Tensor((2, 3), "float32"))
        return R.negative(y)
""",
}


@cache
def executable(name, exec_mode="bytecode"):
    return relax.build(from_source(HEAD + SOURCES[name]), "llvm", exec_mode=exec_mode)


def vm(name):
    return relax.VirtualMachine(executable(name), tvm.cpu())


def arrays(name):
    random = np.random.default_rng(0)
    if name == "recursive":
        return [np.array(4, np.int32)]
    if name == "two":
        return [np.ones((2, 4), np.float32)]
    shapes = [(2, 3)] if "(2, 3)" in SOURCES[name] else [(5 if name == "symbolic" else 1, 64), (64, 64)]
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def inputs(name, device=None):
    return [tvm.runtime.tensor(array, device or tvm.cpu()) for array in arrays(name)]


def flat(result):
    """The bytes of each tensor in a nested result."""
    return [result.numpy().tobytes()] if hasattr(result, "numpy") else [it for part in result for it in flat(part)]


def parallel_kernel(size=768):
    """A module whose `main` multiplies two matrices on TVM's thread pool."""
    a, b = (tvm.te.placeholder((size, size), name=name) for name in "ab")
    k = tvm.te.reduce_axis((0, size))
    product = tvm.te.compute((size, size), lambda i, j: tvm.te.sum(a[i, k] * b[j, k], axis=k), name="product")
    schedule = tvm.s_tir.Schedule(tvm.te.create_prim_func([a, b, product]))
    schedule.parallel(schedule.get_loops(schedule.get_sblock("product"))[0])
    return schedule.mod["main"]
