"""An adapter file: a module of plain functions, each of them optional."""

import difflib
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from . import Message, summarize

# The protocol's name for each ability, and the functions that it takes.
ABILITIES = {
    "init": ["init"],
    "use device": ["use_device"],
    "with device": ["device_scope"],
    "push device": ["push_device", "pop"],
    "make stream": ["make_stream", "stream_handle"],
    "adopt stream": ["adopt_stream", "stream_handle"],
    "default stream": ["default_stream", "stream_handle"],
    "per-thread stream": ["per_thread_stream", "stream_handle"],
    "use stream": ["use_stream", "stream_handle"],
    "with stream": ["stream_scope", "stream_handle"],
    "push stream": ["push_stream", "pop", "stream_handle"],
    "current device": ["current_device"],
    "current stream": ["current_stream", "stream_handle"],
    "work": ["work"],
    "work on": ["work_on", "stream_handle"],
}
FUNCTIONS = sorted({name for names in ABILITIES.values() for name in names})
ARGUMENT_COUNTS = {
    **{name: [1] for name in FUNCTIONS},
    **{name: [0] for name in ("pop", "current_device", "current_stream", "work")},
    **{name: [0, 1] for name in ("make_stream", "default_stream", "per_thread_stream")},
    "adopt_stream": [2],
}
SETTINGS = ["ABANDON_SCOPES", "CASES", "CONTRACT", "FORK", "LIBRARY", "OPERATIONS"]


class AdapterError(Exception):
    """The adapter file is wrong, as opposed to its library."""


def mistake(error: BaseException, path: str) -> str | None:
    """What and where, if the adapter at this path raised the error through a bug of its own."""
    if isinstance(error, AdapterError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename == path:
        return f"{path}:{error.lineno}: SyntaxError: {error.msg}"
    raiser = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, NameError | AttributeError | TypeError) and raiser.filename == path:
        return f"{path}:{raiser.lineno}: {summarize(error)}"
    return None


def _accepts(function: types.FunctionType, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


class Adapter:
    def __init__(self, path: str) -> None:
        self.path = path
        self.source = Path(path).read_bytes()
        sys.path.insert(0, str(Path(path).resolve().parent))
        module = sys.modules["ctxcheck_adapter"] = types.ModuleType("ctxcheck_adapter")
        module.__file__ = path
        self.names: dict[str, Any] = vars(module)
        exec(compile(self.source, path, "exec"), self.names)
        self.library = str(self.names.get("LIBRARY", Path(path).name))
        listed = self.names.get("OPERATIONS", {})
        for function, traits in listed.items():
            self._require_own_name(function, "an operation")
            for key, value in traits.items():
                if key == "memory":
                    self._require_own_name(value, "`memory`")
                elif callable(value):
                    raise AdapterError(f"`{key}` takes no function; did you mean `memory`?")
        self.operations = {
            function.__name__.lower(): (function.__name__, traits)
            for function, traits in listed.items()
        }
        self._refuse_misspellings(path)
        self._refuse_wrong_parameters()
        self._refuse_deferred_bodies()
        self.abilities = [ability for ability in ABILITIES if self._has(ability)]
        # An older adapter may have a helper of this name, so one that does not fit is no mistake.
        count: Any = self.names.get("device_count")
        if inspect.isfunction(count and inspect.unwrap(count)) and _accepts(count, 0):
            self.abilities.append("device count")
        if self.names.get("ABANDON_SCOPES"):
            self.abilities.append("abandon scope")

    def _require_own_name(self, function: object, role: str) -> None:
        """Steps and scripts call it by its name."""
        name = getattr(function, "__name__", repr(function))
        if not callable(self.names.get(name)):
            raise AdapterError(f"{role} must be a named function of the adapter, not `{name}`")

    def _has(self, ability: str) -> bool:
        first, *others = ABILITIES[ability]
        for other in others:
            if first in self.names and other not in self.names:
                raise AdapterError(f"`{first}` is no use without `{other}`")
        return first in self.names

    def _refuse_misspellings(self, path: str) -> None:
        """A misspelt function or setting would silently go unchecked."""
        unset = [name for name in SETTINGS if name not in self.names]
        for name in self.names.keys() - SETTINGS:
            for meant in difflib.get_close_matches(name, unset, n=1, cutoff=0.88):
                raise AdapterError(f"`{name}` is never read; did you mean `{meant}`?")
        missing = [name for name in FUNCTIONS if name not in self.names]
        for name, value in self.names.items():
            ours = inspect.isfunction(value) and value.__code__.co_filename == path
            if ours and name not in FUNCTIONS and name[0] != "_" and name not in self.operations:
                for meant in difflib.get_close_matches(name, missing, n=1, cutoff=0.9):
                    raise AdapterError(f"`{name}` is never called; did you mean `{meant}`?")

    def _refuse_wrong_parameters(self) -> None:
        """Such a call would fail, and pass for a bug in the library."""
        taken = {name: [len(traits.get("takes", []))] for name, traits in self.operations.values()}
        for name, counts in {**ARGUMENT_COUNTS, **taken}.items():
            function = self.names.get(name)
            if inspect.isfunction(function) and not any(_accepts(function, it) for it in counts):
                wanted = " or ".join(map(str, counts))
                signature = f"{name}({', '.join(inspect.signature(function).parameters)})"
                raise AdapterError(
                    f"`{signature}` cannot be called: it is given {wanted} argument(s)"
                )

    def _refuse_deferred_bodies(self) -> None:
        """A call would run none of the function, and count as a step that passed."""
        locators = filter(None, map(self.locator, self.operations))
        for name in [*FUNCTIONS, *(name for name, _ in self.operations.values()), *locators]:
            function = self.names.get(name)
            inner = inspect.unwrap(function) if callable(function) else None
            if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
                raise AdapterError(f"`{name}` is async, and nothing awaits it; write a plain `def`")
            if inspect.isgeneratorfunction(function):
                cure = "add `@contextlib.contextmanager`" if "_scope" in name else "remove `yield`"
                raise AdapterError(f"`{name}` is a generator, so a call runs none of it; {cure}")

    def takes_device(self, function: str) -> bool:
        """A maker of streams that takes no device works on the current one."""
        return bool(inspect.signature(self.names[function]).parameters)

    def describe(self) -> Message:
        operations = [
            {"name": name, **{key: traits[key] for key in traits if key != "memory"}}
            for name, (_, traits) in self.operations.items()
        ]
        return {
            "library": self.library,
            "cases": self.names.get("CASES"),
            "abilities": self.abilities,
            "contract": list(self.names.get("CONTRACT", [])),
            "operations": operations,
        }

    def locator(self, operation: str) -> str | None:
        """The function that gives the claimed device and the address of an operation's result."""
        function = self.operations[operation][1].get("memory")
        return function and str(function.__name__)
