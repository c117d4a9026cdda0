"""Takes the place of PyTorch's CUDA kernels, which are machine code that the mock cannot read.

Its allocator, streams, events and autograd threads stay real.
"""

import re
import sys
import traceback

from .. import mock

# The first with `torch.library.get_kernel`.
OLDEST = (2, 9)


def install() -> None:
    torch = sys.modules["torch"]
    if not hasattr(torch, "_C"):
        return
    version = torch.__version__
    if torch.version.cuda is None:
        cause = "it was built without CUDA"
    elif tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        cause = f"ctxcheck needs {OLDEST[0]}.{OLDEST[1]} or later"
    else:
        try:
            from .setup import register_all

            return register_all()
        except Exception as error:
            cause = "the hook failed with " + traceback.format_exception_only(error)[-1].strip()
    mock.remark("not checked", f"the operators of PyTorch {version}: {cause}")
