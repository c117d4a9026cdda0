"""One program's steps, each on its own real thread, in a process that serves no other."""

import gc
import inspect
import os
import queue
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from . import Message, driver_state, overlap, raw, summarize
from .adapter import Adapter, AdapterError, mistake
from .steps import EXITS, Steps

CLEAN_UPS = ("drop", "end", "pop")


class Case:
    def __init__(self, adapter: Adapter, send: Callable[[Message], None]) -> None:
        self._adapter = adapter
        self._send = send
        self._steps = Steps(adapter)
        self._names = self._steps.namespace()
        self._threads: dict[int | None, tuple[threading.Thread, queue.SimpleQueue[Message]]] = {}
        self._streams: list[int] = []
        self._destructor_errors: dict[threading.Thread, str] = {}
        self._first_answered = threading.Barrier(2)
        sys.unraisablehook = lambda it: self._note_destructor_error(it.exc_value)
        self._warned: str | None = None
        warnings.showwarning = self._note_warning
        warnings.simplefilter("always", append=True)
        # A destructor must run in the step that drops its object, or findings would not repeat.
        gc.disable()

    def dispatch(self, request: Message) -> None:
        """Hands a step to its thread, which answers it."""
        thread, inbox = self._thread(request["thread"])
        if "overlap" in request:
            overlap.prepare()
        inbox.put(request)
        if request["do"] == "exit":
            thread.join()
            # `join` returns before a library's native thread-local destructors have run.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(0.0002)
            del self._threads[request["thread"]]

    def _thread(self, number: int | None) -> tuple[threading.Thread, queue.SimpleQueue[Message]]:
        if number not in self._threads:
            inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
            thread = threading.Thread(target=self._serve, args=[inbox], daemon=True)
            self._threads[number] = thread, inbox
            thread.start()
        return self._threads[number]

    def _serve(self, inbox: queue.SimpleQueue[Message]) -> None:
        try:
            # The mock notes where a thread's work lands from its first look on.
            driver_state.look([], last=False)
            while True:
                request = inbox.get()
                self._warned = None
                reply = self._attempt(request)
                last = request["do"] == "exit"
                driver = driver_state.look(self._streams, last)
                # Clean-up code often warns of a failed call, where raising would hide more.
                if driver.get("failed") and self._warned and request["do"] in CLEAN_UPS:
                    reply.setdefault("reported", self._warned)
                self._send({**reply, "driver": driver})
                if "overlap" in request and not request["overlap"]["second"]:
                    self._first_answered.wait()
                if last:
                    return
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _attempt(self, request: Message) -> Message:
        reply = self._outcome(self._take, request)
        if request["do"] == "drop":
            gc.collect()
        if "overlap" in request:
            reply["preempted"] = raw.end_overlap(request["overlap"]["second"])
            if request["overlap"]["second"]:
                self._first_answered.wait()
        if reply["outcome"] == "done":
            reply |= self._outcome(self._examine_result, request)
        others = {thread for thread, _ in [*self._threads.values()]} - {threading.current_thread()}
        for thread in [it for it in self._destructor_errors if it not in others]:
            reply.setdefault("reported", self._destructor_errors.pop(thread))
        return reply

    def _note_destructor_error(self, error: BaseException | None) -> None:
        text = summarize(error or RuntimeError())
        self._destructor_errors.setdefault(threading.current_thread(), text)

    def _note_warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self._warned = str(message)

    def _outcome(self, act: Callable[[Message], Message], request: Message) -> Message:
        try:
            reply = {"outcome": "done", **act(request)}
        except NotImplementedError:
            reply = {"outcome": "unsupported"}
        except ImportError as error:
            reply = {"outcome": "broken", "error": summarize(error)}
        except BaseException as error:
            adapter_bug = mistake(error, self._adapter.path)
            outcome = "broken" if adapter_bug else "failed"
            reply = {"outcome": outcome, "error": adapter_bug or summarize(error)}
        return reply

    def _take(self, request: Message) -> Message:
        scopes = self._names["open_scopes"][request["thread"]]
        implied = self._steps.implied_device(request)
        # A default stream that goes by the current device cannot be kept for later.
        if implied is not None and request["do"] == "make_scope":
            raise NotImplementedError
        if implied is not None and request["thread"] is not None and raw.top_device() != implied:
            raise NotImplementedError
        if request["do"] in ("with", "end", "look", "count"):
            exec(self._steps.lead_in(request), self._names)
        match request["do"]:
            case "with":
                scope = eval(self._steps.scope(request), self._names)
                if not hasattr(scope, "__enter__"):
                    raise AdapterError(f"a scope must be a context manager, not {scope!r}")
                if _is_used_up(scope):
                    raise NotImplementedError
                scope.__enter__()
                scopes.append(scope)
            case "end":
                _leave(scopes.pop(), request["by"])
            case "start":
                self._thread(request["started"])
            case "look":
                return self._ask_getters()
            case "count":
                count = _integer(self._names["device_count"](), "device_count")
                return {"getters": {"count": count, "drivers_count": raw.drivers_count()}}
            case _:
                exec(self._steps.statement(request), self._names)
        return {}

    def _ask_getters(self) -> Message:
        seen = {}
        if "current_device" in self._names:
            device = self._names["current_device"]()
            seen["device"] = None if device is None else _integer(device, "current_device")
        if "current_stream" in self._names:
            stream = self._names["current_stream"]()
            seen["stream"] = None if stream is None else self._handle(stream)
        return {"getters": seen}

    def _handle(self, stream: object) -> int:
        return _integer(self._names["stream_handle"](stream), "stream_handle")

    def _examine_result(self, request: Message) -> Message:
        if request["do"] == "drop" or not request.get("name"):
            return {}
        if "fail" in request:
            raw.fail_call(0)
        made = self._names[self._steps.variable(request["name"])]
        match request["do"]:
            case "make_stream" | "make_foreign_stream":
                handle = self._handle(made)
                self._streams.append(handle)
                return {"handle": handle, "owner": driver_state.place_of_stream(handle)}
            case "make_foreign_context":
                return {"handle": made.value}
            case "call" if locator := self._steps.locator(request["operation"]):
                place = self._names[locator](made)
                if not isinstance(place, tuple | list) or len(place) != 2:
                    raise AdapterError(f"`{locator}` must give a device and an address")
                claimed, address = (_integer(part, locator) for part in place)
                return {"memory": {"claimed": claimed, "device": raw.memory_device(address)}}
        return {}


def _integer(value: Any, function: str) -> int:
    try:
        return int(value)
    except (TypeError, ValueError):
        raise AdapterError(f"`{function}` must give an integer, not {value!r}") from None


def _is_used_up(scope: object) -> bool:
    """A `@contextmanager` gives a scope that can be entered only once, as every user knows."""
    generator = getattr(scope, "gen", None)
    return inspect.isgenerator(generator) and inspect.getgeneratorstate(generator) != "GEN_CREATED"


def _leave(scope: Any, by: str) -> None:
    if by not in EXITS:
        scope.__exit__(None, None, None)
        return
    try:
        raise EXITS[by]
    except BaseException as error:
        scope.__exit__(type(error), error, error.__traceback__)
