"""A user's own timing, with none of our code: an ONNX file's median call on one thread, in ms.

python benchmarks/stopwatch.py MODEL [FPS]
"""

import sys
import time

import numpy as np
import onnxruntime

SECONDS = 3

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
[spec] = session.get_inputs()
feed = {spec.name: np.random.default_rng(0).random(spec.shape, np.float32)}

period = 1 / float(sys.argv[2]) if sys.argv[2:] else 0
calls, began = [], time.perf_counter()
while (start := time.perf_counter()) < began + SECONDS:
    session.run(None, feed)
    calls.append(time.perf_counter() - start)
    if period:
        time.sleep(max(period - calls[-1], 0))
print(1000 * np.median(calls))
