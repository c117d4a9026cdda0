"""What executing a kernel costs, with checking on, beside the same loop in scalar C.

    python benches/execution.py target/release/ctxcheck

It needs gcc, cuda-bindings with NVRTC, numba-cuda, PyTorch and Triton. Times are the processor time
of all threads, and the median of several rounds. numba's simulator and Triton's interpreter get
smaller inputs, so each time is for one unit of work.
"""

import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Each body computes element (x, y) of an n by n result.
BODIES = {
    "saxpy": "c[y * n + x] = 2.5f * a[y * n + x] + b[y * n + x];",
    "matmul": """float sum = 0;
        for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
        c[y * n + x] = sum;""",
    "mandelbrot": """float u = 3.0f * x / n - 2.0f, v = 3.0f * y / n - 1.5f, p = 0, q = 0;
        int turns = 0;
        for (; turns < 256 && p * p + q * q < 4.0f; turns++) {
            float next = p * p - q * q + u;
            q = 2.0f * p * q + v;
            p = next;
        }
        c[y * n + x] = turns;""",
}
SIZES = {"saxpy": 4096, "matmul": 512, "mandelbrot": 1024}
ROUNDS = 7
BLOCKS = {"saxpy": (256, 1), "matmul": (16, 16), "mandelbrot": (16, 16)}
PARAMETERS = "const float *a, const float *b, float *c, int n"

Result = dict[str, float]
Arrays = tuple[Any, Any, Any]


def arrays(n: int) -> Arrays:
    a = np.random.default_rng(1).random((n, n), np.float32)
    return a, a.T.copy(), np.zeros_like(a)


def scalar(name: str) -> Callable[..., Any]:
    loops = "for (int y = 0; y < n; y++) for (int x = 0; x < n; x++)"
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/loops.so"
        flags = ["-O2", "-fno-tree-vectorize", "-shared", "-fPIC", "-xc", "-", "-o", library]
        source = f"void f({PARAMETERS}) {{ {loops} {{ {BODIES[name]} }} }}"
        subprocess.run(["gcc", *flags], input=source, text=True, check=True)
        return ctypes.CDLL(library).f


def measure(name: str, data: Arrays, work: Callable[[], Any], output: Callable[[], Any]) -> Result:
    (a, b, _), loops = data, scalar(name)
    n, expected = len(a), np.zeros_like(a)
    units = n**3 if name == "matmul" else n**2

    def once(work: Callable[[], Any]) -> tuple[float, float]:
        processor, wall = time.process_time(), time.perf_counter()
        work()
        return time.process_time() - processor, time.perf_counter() - wall

    def in_c() -> None:
        loops(a.ctypes, b.ctypes, expected.ctypes, n)

    # The two take turns, as a shared machine's speed drifts.
    rounds = [(*once(work), once(in_c)[0]) for _ in range(ROUNDS)]
    processor, wall, c = (1e9 * statistics.median(it) / units for it in zip(*rounds))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if abs(output().sum(dtype=np.float64) / expected.sum(dtype=np.float64) - 1) > 0.01:
        sys.exit(f"{name} does not give C's result")
    return {"ns": processor, "wall": wall, "C": c, "MiB": peak}


def executed(name: str, n: int) -> Result:
    from cuda.bindings import driver, nvrtc

    def checked(answer: tuple[Any, ...]) -> Any:
        if answer[0]:
            raise RuntimeError(answer[0])
        return answer[-1]

    source = f"""extern "C" __global__ void f({PARAMETERS}) {{
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        if (x < n && y < n) {{ {BODIES[name]} }} }}"""
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"f.cu", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 0, []))
    ptx = bytearray(checked(nvrtc.nvrtcGetPTXSize(program)))
    checked(nvrtc.nvrtcGetPTX(program, ptx))
    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(ptx)), b"f"))
    data = arrays(n)
    pointers = [int(checked(driver.cuMemAlloc(it.nbytes))) for it in data]
    for pointer, array in zip(pointers, data):
        checked(driver.cuMemcpyHtoD(pointer, array, array.nbytes))
    x, y = BLOCKS[name]
    arguments = ((*pointers, n), (*[ctypes.c_void_p] * 3, ctypes.c_int))

    def work() -> None:
        grid = (-(-n // x), -(-n // y), 1)
        checked(driver.cuLaunchKernel(function, *grid, x, y, 1, 0, 0, arguments, 0))
        checked(driver.cuCtxSynchronize())

    def output() -> Any:
        checked(driver.cuMemcpyDtoH(data[2], pointers[2], data[2].nbytes))
        return data[2]

    return measure(name, data, work, output)


def simulated(name: str, n: int) -> Result:
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda
    from numba import cuda

    def saxpy(a: Any, b: Any, c: Any) -> None:
        x, y = cuda.grid(2)
        c[y, x] = 2.5 * a[y, x] + b[y, x]

    def matmul(a: Any, b: Any, c: Any) -> None:
        x, y = cuda.grid(2)
        total = 0.0
        for k in range(n):
            total += a[y, k] * b[k, x]
        c[y, x] = total

    def mandelbrot(a: Any, b: Any, c: Any) -> None:
        x, y = cuda.grid(2)
        u, v, p, q, turns = 3 * x / n - 2, 3 * y / n - 1.5, 0.0, 0.0, 0
        while turns < 256 and p * p + q * q < 4:
            p, q, turns = p * p - q * q + u, 2 * p * q + v, turns + 1
        c[y, x] = turns

    kernel, data = cuda.jit(locals()[name]), arrays(n)
    return measure(name, data, lambda: kernel[(n // 16,) * 2, (16, 16)](*data), lambda: data[2])


def interpreted(name: str, n: int) -> Result:
    os.environ["TRITON_INTERPRET"] = "1"
    global tl
    import torch
    import triton
    import triton.language as tl

    # A program computes a row.
    def saxpy(a: Any, b: Any, c: Any, n: tl.constexpr) -> None:
        at = tl.program_id(0) * n + tl.arange(0, n)
        tl.store(c + at, 2.5 * tl.load(a + at) + tl.load(b + at))

    def matmul(a: Any, b: Any, c: Any, n: tl.constexpr) -> None:
        x, y, total = tl.arange(0, n), tl.program_id(0), tl.zeros([n], tl.float32)
        for k in range(n):
            total += tl.load(a + y * n + k) * tl.load(b + k * n + x)
        tl.store(c + y * n + x, total)

    def mandelbrot(a: Any, b: Any, c: Any, n: tl.constexpr) -> None:
        x, y = tl.arange(0, n), tl.program_id(0)
        u, v = 3.0 * x / n - 2, 3.0 * y / n - 1.5
        zeros = tl.zeros([n], tl.float32)
        p, q, turns = zeros, zeros, zeros
        inside, left = p < 1, 256
        while left > 0 and tl.max(inside.to(tl.int32)) > 0:
            p, q = tl.where(inside, p * p - q * q + u, p), tl.where(inside, 2 * p * q + v, q)
            turns, left = turns + inside, left - 1
            inside = p * p + q * q < 4
        tl.store(c + y * n + x, turns)

    kernel, data = triton.jit(locals()[name]), arrays(n)
    tensors = [torch.from_numpy(it) for it in data]
    return measure(name, data, lambda: kernel[(n,)](*tensors, n), lambda: data[2])


def child(way: Callable[[str, int], Result], name: str, n: int) -> Result:
    prefix = [sys.argv[1], "run", "--execute", "--"] if way is executed else []
    with tempfile.NamedTemporaryFile() as file:
        command = [*prefix, sys.executable, __file__, way.__name__, name, str(n), file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        result: Result = json.load(file)
    return result


def main() -> None:
    print("ns for a unit      C  one core  ratio  all cores  wall     numba    Triton")
    ratios, cores = [], os.sched_getaffinity(0)
    for name, n in SIZES.items():
        # C uses one core, and two that share a processor would inflate each other's time.
        os.sched_setaffinity(0, {min(cores)})
        one = child(executed, name, n)
        os.sched_setaffinity(0, cores)
        every = child(executed, name, n)
        numba = child(simulated, name, 32)["ns"]
        triton = child(interpreted, name, 1024 if name == "saxpy" else 64)["ns"]
        ratios.append(one["ns"] / one["C"])
        print(
            f"{name:12} {one['C']:7.2f} {one['ns']:9.2f} {ratios[-1]:6.2f} {every['ns']:10.2f}"
            f" {every['wall']:5.1f} {numba:9.0f} {triton:9.0f}"
        )
    print(f"geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")
    for n in (1024, 3238, 10240):
        # Four arrays on the host and three on the device have been written.
        ours, data = child(executed, "saxpy", n), 7 * 4 * n * n / 2**20
        print(
            f"saxpy of {n * n:,}: {ours['ns']:.2f} ns each,"
            f" {ours['MiB'] - data:.0f} MiB beyond the data"
        )


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main()
    else:
        way, name, size, path = sys.argv[1:]
        Path(path).write_text(json.dumps(globals()[way](name, int(size))))
