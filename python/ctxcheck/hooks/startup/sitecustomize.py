"""Waits for a library with a hook to be imported, and otherwise leaves no trace.

Every Python under `ctxcheck run` starts with this, so it imports only what is loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(__file__)
# The program may have a `ctxcheck` of its own.
PACKAGE = "_ctxcheck_hooks"
# The hook that follows each module's import, until it has run.
HOOKS = {
    "_pytest.config": "pytest_plugin",
    "cuda.bindings.cyruntime": "cuda_bindings",
    "cupy": "cupy",
    "jax._src.xla_bridge": "jax",
    "multiprocessing.popen_fork": "forked_workers",
    "multiprocessing.forkserver": "forked_workers",
    "torch": "pytorch",
    "numba.cuda.codegen": "numba_cuda",
    "triton.compiler.compiler": "triton",
}


def install(hook: str) -> None:
    import ctypes
    import importlib

    # A child can lose the mock, and still inherit this folder.
    if not hasattr(ctypes.CDLL(None), "ctxcheck_hook_functions"):
        return
    package = sys.modules.setdefault(PACKAGE, type(sys)(PACKAGE))
    package.__path__ = [os.path.dirname(HERE)]
    importlib.import_module(f"{PACKAGE}.{hook}").install()


class Finder:
    """Finds nothing itself. It has a module's loader run its hook afterwards."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in HOOKS:
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_hook(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ in HOOKS:
                    install(HOOKS.pop(module.__name__))

            loader.exec_module = execute_and_hook
        return spec


def leave_the_path() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    rest = [it for it in os.environ.pop("PYTHONPATH", HERE).split(":") if it != HERE]
    if rest:
        os.environ["PYTHONPATH"] = ":".join(rest)


def run_the_users_own() -> None:
    # If there is none, `site` takes the ImportError to mean just that.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


leave_the_path()
sys.meta_path.insert(0, Finder())
run_the_users_own()
