"""A failing case as a script that needs nothing but the library."""

import functools
import re
import signal
import textwrap
from collections.abc import Callable
from pathlib import Path

from . import Message, describe, raw
from .adapter import Adapter
from .source import Definitions, rename_globals
from .steps import EXITS, Steps

SECONDS_TO_CONFIRM = 30
FAILED_AS_REPORTED = 57
DEFAULT_HANDLES = {"default": "in (0, 1)", "per-thread": "== 2"}

HELPERS = b"""
import collections
import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

open_scopes = collections.defaultdict(list)
"""

IN_TURN = b'''
def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield at each turn."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {function: function() for function in turns}
    for function in turns:
        if threads[function].submit(next, running[function]).result() == "exit":
            threads[function].shutdown()
'''

IN_TURN_OR_IN_PAIRS = b'''
def interleave(*turns):
    """Runs each generator on a thread of its own, as far as its next yield. Pairs overlap."""
    threads = collections.defaultdict(lambda: ThreadPoolExecutor(1))
    running = {}

    def advance(function, second=None):
        try:
            return next(running.setdefault(function, function()))
        finally:
            if second is not None:
                end_overlap(second)

    for turn in turns:
        if isinstance(turn, tuple):
            both = [threads[it].submit(advance, it, second) for second, it in enumerate(turn)]
            for future in both:
                future.result()
        elif threads[turn].submit(advance, turn).result() == "exit":
            threads[turn].shutdown()
'''


def best(
    adapter: Adapter, request: Message, in_child: Callable[[Callable[[], int]], int] | None
) -> tuple[str, bool]:
    """The plainest script that fails as reported, and whether it was seen to."""
    expect = request["expect"]
    threaded = _Writer(adapter, request, plain=False).text()
    plain = _Writer(adapter, request, plain=True).text()
    if expect["that"] in ("returns", "mock_is_content"):
        return plain, False
    if in_child:
        for text in dict.fromkeys([plain, threaded]):
            status = in_child(functools.partial(_try, text, expect))
            crashed = status not in (0, FAILED_AS_REPORTED, -signal.SIGALRM)
            if crashed if expect["that"] == "survives" else status == FAILED_AS_REPORTED:
                return text, True
    return threaded, False


def _try(text: str, expect: Message) -> int:
    signal.alarm(SECONDS_TO_CONFIRM)
    try:
        exec(compile(text, "script", "exec"), {"__name__": "__main__"})
    except BaseException as error:
        symptom = expect.get("error", "AssertionError: expected")
        # Messages may hold addresses.
        same = re.sub(r"\d", "", symptom)[:40] in re.sub(r"\d", "", describe(error))
        return FAILED_AS_REPORTED if same else 0
    return 0


class _Thread:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: list[str] = []
        self.scopes: list[int] = []
        self.variables: set[str] = set()

    def write(self, code: str) -> None:
        self.lines += textwrap.indent(code, "    " * len(self.scopes)).splitlines()


class _Writer:
    """If `plain`, one thread's steps and the declarations are all on the main thread."""

    def __init__(self, adapter: Adapter, request: Message, plain: bool) -> None:
        self._adapter = adapter
        self._title = request["title"]
        self._expect = request["expect"]
        self._steps = Steps(adapter)
        theirs = rename_globals(adapter.source, self._steps.renamed)
        self._overlaps = any("overlap" in step for step in request["steps"])
        helpers = HELPERS + (IN_TURN_OR_IN_PAIRS if self._overlaps else IN_TURN)
        self._source = Definitions(helpers, theirs, Path(raw.__file__).read_bytes())
        *earlier, last = request["steps"]
        steps = [step for step in earlier if step["do"] != "observe"] + [last]
        exits = any(step["do"] == "exit" for step in steps[:-1])
        self._plain = plain and not exits and len({it["thread"] for it in steps} - {None}) < 2
        self._has_faults = any("fail" in step for step in steps)
        self._live: dict[int | None, _Thread] = {}
        self._threads: list[_Thread] = []
        self._turns: list[dict[bool | None, _Thread]] = []
        self._abandoned = _never_left(steps)
        for step in steps:
            self._write(step, step is last)

    def _turn(self, step: Message) -> _Thread:
        """A turn is one thread's, or else has the first and the second of a pair."""
        number = None if self._plain else step["thread"]
        if number not in self._live:
            name = "declare" if number is None else f"t{number}"
            if any(thread.name == name for thread in self._threads):
                name += f"_{len(self._threads)}"
            self._live[number] = _Thread(name)
            self._threads.append(self._live[number])
        thread = self._live[number]
        is_second = step.get("overlap", {}).get("second")
        if self._turns[-1:] != [{None: thread}] or is_second is not None:
            if thread.lines:
                thread.write("yield")
            if is_second is None or not self._turns or list(self._turns[-1]) != [not is_second]:
                self._turns.append({})
            self._turns[-1][is_second] = thread
        return thread

    def _write(self, step: Message, last: bool) -> None:
        thread = self._turn(step)
        inline = self._source.inline
        if step.get("name"):
            thread.variables.add(self._steps.variable(step["name"]))
        if any(step is it for it in self._abandoned):
            scopes = f"open_scopes[{step['thread']}]"
            enter = f"{scopes}.append({self._steps.scope(step)})\n{scopes}[-1].__enter__()"
            thread.write(inline(self._steps.lead_in(step) + enter))
        elif step["do"] == "with" and not step.get("failed"):
            thread.write(self._steps.lead_in(step))
            thread.write(f"with {inline(self._steps.scope(step))}:")
            thread.scopes.append(len(thread.lines) - 1)
        elif step["do"] == "end":
            self._end(thread, step, last)
        elif step["do"] == "exit" and not last:
            self._fill_scope(thread)
            thread.write("yield 'exit'")
            del self._live[step["thread"]]
        elif last and step["do"] in ("look", "count"):
            thread.write(inline(self._before_last_getter(step)))
        elif step["do"] != "start":
            thread.write(inline(self._statement(step, last)))
        is_watched = self._expect == {"that": "stream_lives", "stream": step.get("name")}
        if is_watched and step["do"] != "drop":
            thread.variables.add("watched")
            thread.write(inline(f"watched = {self._handle(step['name'])}"))
        if last:
            if "overlap" in step and not self._asserts_in_step(step):
                # In a turn of its own, which comes once both steps have ended.
                self._turn({"thread": step["thread"]})
            thread.write(inline(self._assertion(step)))
            self._fill_scope(thread)

    def _asserts_in_step(self, step: Message) -> bool:
        of_getters = ("device", "stream", "device_count", "succeeds", "survives")
        return step["do"] in ("look", "count") and self._expect["that"] in of_getters

    def _before_last_getter(self, step: Message) -> str:
        """The assertion calls that one. Calls keep their numbers only if the others come first."""
        lead_in = self._steps.lead_in(step)
        getters = self._steps.bare_statement(step).splitlines()
        asserted = {"device": "current_device()", "stream": "current_stream()"}
        match self._expect["that"]:
            case "device_count" | "succeeds" | "survives":
                return lead_in
            case that if lead_in and that in asserted:
                return lead_in + "\n".join(getters[: getters.index(asserted[that])])
        return lead_in and lead_in + "\n".join(getters)

    def _statement(self, step: Message, last: bool) -> str:
        if step["do"] == "with":
            code = f"{self._steps.lead_in(step)}{self._steps.scope(step)}.__enter__()"
        else:
            code = self._steps.statement(step)
        if step["do"] == "drop" and not self._plain:
            code += "\ngc.collect()"
        if step.get("failed") and not (last and "error" in self._expect):
            return f"with contextlib.suppress(Exception):\n{textwrap.indent(code, '    ')}"
        if last and self._expect["that"] in ("lands_on", "avoids"):
            handle = self._handle(self._expect["stream"])
            return f"with captured({handle}) as seen:\n{textwrap.indent(code, '    ')}"
        return code

    def _end(self, thread: _Thread, step: Message, last: bool) -> None:
        raised = EXITS[step["by"]].__name__ if step["by"] in EXITS else None
        thread.write(self._steps.lead_in(step))
        if raised:
            thread.write(f"raise {raised}")
        self._fill_scope(thread)
        opening = thread.scopes.pop()
        if step.get("failed") and not (last and "error" in self._expect):
            raised = "BaseException"
        if raised:
            guarded = f"with contextlib.suppress({raised}), "
            thread.lines[opening] = thread.lines[opening].replace("with ", guarded, 1)

    def _fill_scope(self, thread: _Thread) -> None:
        if thread.scopes[-1:] == [len(thread.lines) - 1]:
            thread.write("pass")

    def _handle(self, stream: str) -> str:
        return "2" if stream == "per-thread" else f"stream_handle({self._steps.variable(stream)})"

    def _assertion(self, step: Message) -> str:
        expect = self._expect
        match expect["that"]:
            case "stack":
                seen = "take_stack()" + ("" if expect["whole"] else "[-1:]")
                return _check(seen, f"== {expect['stack']}", f"[{', '.join(expect['stack'])}]")
            case "device":
                return _check("current_device()", f"== {expect['device']}", str(expect["device"]))
            case "device_count":
                return _check("device_count()", f"== {expect['count']}", str(expect["count"]))
            case "stream" if expect["stream"] is None:
                return _check("current_stream()", "is None", "no stream")
            case "stream":
                stream = expect["stream"]
                test = DEFAULT_HANDLES.get(stream) or f"== {self._handle(stream)}"
                return _check("stream_handle(current_stream())", test, f"stream {stream}")
            case "no_context_on":
                seen = f"live_primary({expect['device']})"
                return _check(seen, "is None", f"no context on gpu{expect['device']}")
            case "stream_is_in":
                seen = f"stream_home({self._handle(step['name'])})"
                return _check(seen, f"== {expect['context']!r}", expect["context"])
            case "stream_lives":
                # A live stream is either idle or not ready.
                seen = "libcuda.cuStreamQuery(ctypes.c_void_p(watched))"
                return _check(seen, "in (0, 600)", f"stream {expect['stream']} to be alive")
            case "memory_is_on":
                locator = self._steps.locator(step["operation"])
                located = f"claimed, address = {locator}({self._steps.variable(step['name'])})\n"
                device = expect["device"]
                return located + _check("memory_device(address)", f"== {device}", f"gpu{device}")
            case "lands_on":
                return f"assert seen.value, 'expected work on {expect['stream']}'"
            case "avoids":
                return f"assert not seen.value, 'expected no work on {expect['stream']}'"
            case "refused":
                return "raise AssertionError('expected an error')"
        return self._steps.bare_statement(step) if step["do"] in ("look", "count") else ""

    def text(self) -> str:
        if self._plain:
            body = "\n".join(self._threads[0].lines)
        else:
            turns = ", ".join(
                turn[None].name if None in turn else f"({turn[False].name}, {turn[True].name})"
                for turn in self._turns
            )
            body = "\n\n".join([*map(self._generator, self._threads), f"interleave({turns})"])
        notes = [*self._title.splitlines(), f"Seen with {self._adapter.library}."]
        if self._expect["that"] == "mock_is_content":
            notes.append("A real driver does not report this. See it with `ctxcheck run`.")
        elif self._has_faults:
            notes.append("It makes a call of the mock fail, so run it with `ctxcheck run`.")
        elif self._overlaps:
            notes.append("The mock switches threads at its calls, so run it with `ctxcheck run`.")
        heading = "".join(f"# {line}\n" for note in notes for line in note.splitlines())
        return f"{heading}{self._source.needed_by(body)}\n\n{body}\n"

    def _generator(self, thread: _Thread) -> str:
        if thread in self._live.values():
            thread.write("yield")
        shared = [f"global {', '.join(sorted(thread.variables))}"] if thread.variables else []
        return "\n    ".join([f"def {thread.name}():", *shared, *thread.lines])


def _never_left(steps: list[Message]) -> list[Message]:
    """The `with` steps whose scopes another thread collects."""
    abandoned = []
    opened: dict[int, list[Message]] = {}
    for step in steps:
        if step["do"] == "with" and not step.get("failed"):
            opened.setdefault(step["thread"], []).append(step)
        elif step["do"] == "end":
            opened[step["thread"]].pop()
        elif step["do"] == "collect":
            abandoned += opened.pop(step["owner"])
    return abandoned


def _check(seen: str, test: str, expected: str) -> str:
    return f"seen = {seen}\nassert seen {test}, f{f'expected {expected}, got {{seen}}'!r}"
