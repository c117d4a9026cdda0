#!/usr/bin/env python3
"""Stands in for `--python`, and plays the adapter process's side of the conversation in
$CONVERSATION. It logs each request, and stops at one that lacks something of the recorded one."""

import json
import os
import socket
from pathlib import Path


def includes(new: object, old: object) -> bool:
    """Fields may be added, and a script's title is prose."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and (key == "title" or includes(new[key], old[key])) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


channel = socket.socket(fileno=0)
requests = channel.makefile("rb")
for line in Path(os.environ["CONVERSATION"]).read_bytes().splitlines(keepends=True):
    direction, message = line[:1], line[2:]
    if direction == b"<":
        channel.sendall(message)
        continue
    request = requests.readline()
    is_expected = includes(json.loads(request), json.loads(message))
    with open("playback.log", "a") as log:
        print("ok" if is_expected else f"expected {message!r}, got {request!r}", file=log)
    if not is_expected:
        break
