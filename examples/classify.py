"""A program that knows nothing of opmeter: two processes classify some images."""

import multiprocessing
from pathlib import Path

import numpy as np
import onnxruntime


def classify(seed: int) -> list[int]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"), options)
    images = np.random.default_rng(seed).random((20, 1, 3, 64, 64), np.float32)
    return [int(session.run(None, {"image": image})[0].argmax()) for image in images]


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(sum(map(len, pool.map(classify, range(2)))), "images classified")
