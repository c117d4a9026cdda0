"""vllm#46996: import vLLM's Triton helpers, fork, and start CUDA in the child."""

import importlib
import multiprocessing

import torch


def work() -> None:
    torch.ones(4, device="cuda")


importlib.import_module("vllm.triton_utils")
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
print("child exited with", child.exitcode)
