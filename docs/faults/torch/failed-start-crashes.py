# subject-crashed: `work` crashed: its process was killed by SIGSEGV
# Seen with torch 2.11.0+cu130.
# It makes a call of the mock fail, so run it with `ctxcheck run`.
import contextlib
import torch
import ctypes
libcuda = ctypes.CDLL('libcuda.so.1')

with contextlib.suppress(Exception):
    libcuda.ctxcheck_mock_fail(2)
    a = torch.cuda.Stream(0)
torch.cuda.set_device(0)
torch.zeros(4, device='cuda')
