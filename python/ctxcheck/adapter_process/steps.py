"""Each step as Python source. Cases run it and scripts print it, so the two cannot differ."""

import builtins
import collections
import gc
import inspect
import keyword
import re
from typing import Any

from . import Message, raw
from .adapter import Adapter

# What `end by error` and `end by panic` raise inside the scope.
EXITS = {"error": LookupError, "panic": KeyboardInterrupt}
DEFAULT_STREAMS = {"default": "default_stream", "per_thread": "per_thread_stream"}
THREAD = re.compile(r"t\d+_*\d*")
RESERVED = {
    *vars(raw),
    *vars(builtins),
    *keyword.kwlist,
    *("collections", "gc", "ThreadPoolExecutor", "interleave", "declare", "open_scopes"),
    *("seen", "handle", "claimed", "address", "watched"),
}


def _clashes(name: str, value: object) -> bool:
    is_the_same_import = getattr(value, "__name__", None) == name and (
        inspect.ismodule(value) or name in ("Iterator", "ThreadPoolExecutor")
    )
    is_ours = name in RESERVED or THREAD.fullmatch(name) is not None
    return is_ours and not is_the_same_import and not name.startswith("__")


class Steps:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._taken = {*adapter.names, *RESERVED}
        self._variables: dict[str, str] = {}
        # Steps and scripts know an adapter's global by another name if they need its own.
        self.renamed = {
            name: self._unused(name)
            for name, value in adapter.names.items()
            if _clashes(name, value)
        }

    def _unused(self, name: str) -> str:
        while name in self._taken or THREAD.fullmatch(name):
            name = f"the_{name}_"
        self._taken.add(name)
        return name

    def variable(self, name: str) -> str:
        if name not in self._variables:
            self._variables[name] = self._unused(re.sub(r"\W", "_", name))
        return self._variables[name]

    def namespace(self) -> dict[str, Any]:
        """What the steps run in."""
        theirs = {self.renamed.get(name, name): it for name, it in self.adapter.names.items()}
        return {**vars(raw), "gc": gc, "open_scopes": collections.defaultdict(list), **theirs}

    def locator(self, operation: str) -> str | None:
        name = self.adapter.locator(operation)
        return name and self.renamed.get(name, name)

    def implied_device(self, request: Message) -> int | None:
        """The device that must be current already, as the adapter cannot be told it."""
        makers = {"device": "make_stream"} if request["do"] == "make_stream" else DEFAULT_STREAMS
        for key, function in makers.items():
            if key in request and not self.adapter.takes_device(function):
                return int(request[key])
        return None

    def scope(self, request: Message) -> str:
        """The context manager that a `with` enters."""
        if "scope" in request:
            return self.variable(request["scope"])
        return self._choose("{}_scope", request)

    def lead_in(self, request: Message) -> str:
        """The line that goes just before the library's part of a step, if any."""
        if overlap := request.get("overlap"):
            return (
                f"begin_overlap({', '.join(map(str, [overlap['second'], *overlap['points']]))})\n"
            )
        return f"fail_call({request['fail']})\n" if "fail" in request else ""

    def statement(self, request: Message) -> str:
        """Any step that neither opens nor ends a `with`."""
        code = self.bare_statement(request)
        match request["do"]:
            case "make_foreign_context":
                return code
            case "make_foreign_stream":
                return code.replace("\n", f"\n{self.lead_in(request)}")
        return self.lead_in(request) + code

    def bare_statement(self, request: Message) -> str:
        do = request["do"]
        made = self.variable(request["name"]) if request.get("name") else None
        match do:
            case "init":
                return f"init({request['device']})"
            case "use" | "push":
                return self._choose(do + "_{}", request)
            case "pop":
                return "pop()"
            case "work" if request.get("stream"):
                return f"work_on({self.variable(request['stream'])})"
            case "work":
                return "work()"
            case "call":
                function, _ = self.adapter.operations[request["operation"]]
                function = self.renamed.get(function, function)
                call = f"{function}({', '.join(map(self.variable, request['arguments']))})"
                return f"{made} = {call}" if made else call
            case "make_stream":
                make = f"{made} = {self._stream('make_stream', request['device'])}"
                if request["thread"] is None and "use_device" in self.adapter.names:
                    return f"use_device({request['device']})\n{make}"
                return make
            case "make_scope":
                return f"{made} = {self.scope(request)}"
            case "make_foreign_context":
                kind = "green" if request.get("green") else "private"
                return f"{made} = {kind}_context({request['device']})"
            case "make_foreign_stream":
                options = f"{int(not request['blocking'])}, {request['priority']}"
                stream = f"raw_stream({self._context(request)}, {options})"
                return f"handle = {stream}\n{made} = adopt_stream(handle, {request['device']})"
            case "drop":
                return f"del {made}"
            case "foreign_set":
                return f"cu('cuCtxSetCurrent', {self._context(request)})"
            case "foreign_push":
                return f"cu('cuCtxPushCurrent_v2', {self._context(request)})"
            case "foreign_pop":
                return "pop_context()"
            case "foreign_release":
                return f"release_primary({request['device']})"
            case "look":
                getters = ("current_device", "current_stream")
                return "\n".join(f"{name}()" for name in getters if name in self.adapter.names)
            case "foreign_visible":
                return f"limit_devices({request['count']})"
            case "count":
                return "device_count()"
            case "collect":
                return f"del open_scopes[{request['owner']}]\ngc.collect()"
            case "observe" | "exit":
                return ""
        raise NotImplementedError(do)

    def _choose(self, pattern: str, request: Message) -> str:
        if "device" in request:
            return f"{pattern.format('device')}({request['device']})"
        for key, function in DEFAULT_STREAMS.items():
            if key in request:
                return f"{pattern.format('stream')}({self._stream(function, request[key])})"
        return f"{pattern.format('stream')}({self.variable(request['stream'])})"

    def _stream(self, function: str, device: int) -> str:
        return f"{function}({device if self.adapter.takes_device(function) else ''})"

    def _context(self, request: Message) -> str:
        if request.get("context"):
            return self.variable(request["context"])
        return f"retain_primary({request['device']})"
