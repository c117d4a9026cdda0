"""The channel to ctxcheck, and a fresh process for each case."""

import ctypes
import faulthandler
import gc
import json
import os
import resource
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from . import PROTOCOL, Message, describe

PR_SET_PDEATHSIG = 1

_ending: list[int] = []


class Channel:
    """The socket that arrives as standard input, moved out of the library's reach."""

    def __init__(self) -> None:
        self._socket = os.dup(0)
        self._lines = os.fdopen(self._socket, "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, message: Message) -> None:
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        while line:
            line = line[os.write(self._socket, line) :]

    def close(self) -> None:
        self._lines.close()

    def hand_back(self) -> None:
        os.dup2(self._socket, 0)

    def __iter__(self) -> Iterator[Message]:
        return map(json.loads, self._lines)


def serve(path: str) -> None:
    channel = Channel()
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.version_info < (3, 10):  # noqa: UP036
        channel.send({"protocol": PROTOCOL, "error": "ctxcheck needs Python 3.10 or later"})
        return
    from .adapter import Adapter, mistake

    _kill_group_on_exit(channel)
    try:
        from . import bindings, driver_state, overlap, raw, script
        from .case import Case

        if driver_state.ON_MOCK:
            bindings.route_to_mock()
        adapter = Adapter(path)
        if hasattr(raw.libcuda, "cuGreenCtxCreate"):
            adapter.abilities.append("green context")
        if driver_state.ON_MOCK:
            adapter.abilities.append("fail")
        if overlap.is_possible(_in_child):
            adapter.abilities.append("overlap")
        # A child of a process that has started the driver cannot use it.
        forks = adapter.names.get("FORK", True) and not driver_state.driver_has_started()
        hello = {
            "forks": forks,
            "scripts": True,
            "mock": driver_state.ON_MOCK,
            **adapter.describe(),
        }
        channel.send({"protocol": PROTOCOL, **hello})
    except BaseException as error:
        if "cannot open shared object file" in str(error):
            _restart_with_wheels(channel)
        traceback.print_exc()
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        adapter_bug = mistake(error, path)
        cause = {"error": adapter_bug or describe(error), "in_adapter": bool(adapter_bug)}
        channel.send({"protocol": PROTOCOL, "missing": missing, **cause})
        return

    def run_case() -> int:
        case = Case(adapter, channel.send)
        channel.send({"outcome": "done"})
        for request in channel:
            if request["do"] == "finish":
                break
            case.dispatch(request)
        return 0

    # Children then neither scan nor copy the pages of what was imported.
    gc.freeze()
    for request in channel:
        if request["do"] == "begin" and not forks:
            os._exit(run_case())
        elif request["do"] == "begin":
            channel.send({"exited": _in_child(run_case)})
        elif request["do"] == "script":
            text, confirmed = script.best(adapter, request, _in_child if forks else None)
            channel.send({"outcome": "done", "script": text, "confirmed": confirmed})


def _kill_group_on_exit(channel: Channel) -> None:
    """If ctxcheck is killed outright the kernel ends this process, and a child ends the rest."""
    leader = os.getpid()
    if os.getpgrp() != leader or os.fork() != 0:
        return
    channel.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGHUP)
    if os.getppid() == leader:
        signal.sigwait([signal.SIGHUP])
    os.killpg(0, signal.SIGKILL)


def _restart_with_wheels(channel: Channel) -> None:
    """Older libraries do not look for NVIDIA's wheels. Returns if that cannot be the cause."""
    searched = [it for it in os.environ.get("LD_LIBRARY_PATH", "").split(":") if it]
    wheels = [str(it) for site in sys.path for it in sorted(Path(site).glob("nvidia/*/lib"))]
    if not set(wheels) <= set(searched):
        os.environ["LD_LIBRARY_PATH"] = ":".join(searched + wheels)
        channel.hand_back()
        os.execv(sys.executable, [sys.executable, *sys.argv])


def _in_child(body: Callable[[], int]) -> int:
    """Gives the exit code, or minus the signal that ended the child."""
    # A large process takes long to end, so one that has returned says so and is reaped later.
    _ending[:] = [child for child in _ending if not os.waitpid(child, os.WNOHANG)[0]]
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            os.write(writing, bytes([body()]))
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        # The child's own children may keep the pipe open after it has died.
        while not select.select([pipe], [], [], 0.1)[0]:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended and select.select([pipe], [], [], 0)[0] and (returned := pipe.read(1)):
                return returned[0]
            if ended:
                return os.waitstatus_to_exitcode(status)
        returned = pipe.read(1)
    if not returned:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _ending.append(child)
    return returned[0]
