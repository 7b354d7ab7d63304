"""Stand-ins for the makers' Android runners: their flags and output, and a real runtime behind.

Each launch is a thin client of a resident server, since importing a runtime takes seconds.
"""

import importlib
import json
import os
import socket
import sys
import time
from contextlib import suppress

RUNTIMES = {
    "speed_benchmark_torch": "torch.jit.mobile",
    "executor_runner": "executorch.runtime",
}


def timed(call, count):
    for _ in range(int(count)):
        started = time.perf_counter()
        call()
        yield time.perf_counter() - started


def note(name, value):
    with open(f"{os.environ['RIG_PHONE']}/{name}.log", "a") as file:
        print(value, file=file)


def speed_benchmark_torch(
    model, input_dims, input_type, input_memory_format, warmup, iter, report_pep, **others
):
    import torch
    from torch.jit.mobile import _load_for_lite_interpreter

    assert (input_type, input_memory_format, report_pep) == ("float", "channels_last", "true")
    torch.set_num_threads(int(others.get("pthreadpool_size", 4)))
    note("threads", torch.get_num_threads())
    note("warmup", warmup)
    module = _load_for_lite_interpreter(model)
    images = torch.ones(*map(int, input_dims.split(",")))
    images = images.contiguous(memory_format=torch.channels_last)
    if "print_output" in others:
        for row in module(images):
            yield " ".join(f"{value:7.4f}" for value in row)
        yield "[ CPUFloatType{1,6} ]"
    yield "Starting benchmark.\nRunning warmup runs.\nMain runs."
    for seconds in list(timed(lambda: module(images), int(warmup) + int(iter)))[int(warmup) :]:
        fields = {"type": "NET", "unit": "us", "metric": "latency", "value": f"{seconds * 1e6:g}"}
        yield f"PyTorchObserver {json.dumps(fields)}"


def executor_runner(model_path, num_executions, cpu_threads, output_file=None):
    """With only the flags that every release has."""
    import torch
    from executorch.runtime import Runtime

    with open(model_path, "rb") as file:
        program = Runtime.get().load_program(file.read())
    method = program.load_method("forward")
    inputs = [torch.ones(method.metadata.input_tensor_meta(0).sizes())]
    for number, seconds in enumerate(timed(lambda: method.execute(inputs), num_executions), 1):
        yield f"I executorch: Iteration {number} of {num_executions}: {seconds * 1e3:f} ms"
    if output_file:
        method.execute(inputs)[0].numpy().tofile(f"{output_file}-0.bin")


def serve(name, address):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        importlib.import_module(RUNTIMES[name])  # even if the first launch does not use it
        while True:
            client = server.accept()[0]
            # A launch may be killed before its answer, and the next one still needs us.
            with suppress(OSError, ValueError), client, client.makefile("rw") as stream:
                flags = dict(flag[2:].split("=", 1) for flag in json.loads(stream.readline()))
                try:
                    stream.write(json.dumps([0, "\n".join(globals()[name](**flags))]))
                except Exception as error:
                    stream.write(json.dumps([1, repr(error)]))


def launch(name, address, flags):
    if not os.path.exists(address):
        import subprocess

        python = sys.executable if name == "speed_benchmark_torch" else os.environ["RIG_PYTHON"]
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        command = [python, __file__, name, "serve"]
        subprocess.Popen(command, env={"RIG_PHONE": phone}, start_new_session=True, **quiet)
    with socket.socket(socket.AF_UNIX) as client:
        while client.connect_ex(address):
            time.sleep(0.05)
        client.sendall(json.dumps(flags).encode() + b"\n")
        status, output = json.load(client.makefile())
    print(output)
    sys.exit(status)


if __name__ == "__main__":
    phone, (program, *arguments) = os.environ["RIG_PHONE"], sys.argv[1:]
    if arguments == ["serve"]:
        serve(program, f"{phone}/{program}")
    launch(program, f"{phone}/{program}", arguments)
