#!/usr/bin/env python3
"""Stands in for `--python`, and writes all that passes between ctxcheck and the adapter process to
the file in $CONVERSATION."""

import os
import socket
import subprocess
import sys
import threading


def relay(source: socket.socket, sink: socket.socket, mark: bytes) -> None:
    for line in source.makefile("rb"):
        os.write(log, mark + line)
        sink.sendall(line)


log = os.open(os.environ["CONVERSATION"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
ctxcheck = socket.socket(fileno=0)
ours, theirs = socket.socketpair()
subprocess.Popen([sys.executable, *sys.argv[1:]], stdin=theirs.fileno())
theirs.close()
threading.Thread(target=relay, args=[ctxcheck, ours, b"> "], daemon=True).start()
relay(ours, ctxcheck, b"< ")
