"""A user's own timing, with none of our code: a model's median call, in ms.

    python benchmarks/stopwatch.py MODEL [FPS]

An ONNX file runs on one thread, and a .tflite file on the GPU.
"""

import sys
import time

import numpy as np

SECONDS = 3


def on_cpu(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    [spec] = session.get_inputs()
    feed = {spec.name: np.random.default_rng(0).random(spec.shape, np.float32)}
    return lambda: session.run(None, feed)


def on_gpu(path):
    from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator

    model = CompiledModel.from_file(path, HardwareAccelerator.GPU)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    image = np.random.default_rng(0).random(inputs[0].get_tensor_details()["shape"], np.float32)

    def call():
        inputs[0].write(image)
        model.run_by_index(0, inputs, outputs)
        return outputs[0].read(1, np.float32)

    call()  # which compiles its kernels
    return call


call = (on_gpu if sys.argv[1].endswith(".tflite") else on_cpu)(sys.argv[1])
period = 1 / float(sys.argv[2]) if sys.argv[2:] else 0
calls, began = [], time.perf_counter()
while (start := time.perf_counter()) < began + SECONDS:
    call()
    calls.append(time.perf_counter() - start)
    if period:
        time.sleep(max(period - calls[-1], 0))
print(1000 * np.median(calls))
