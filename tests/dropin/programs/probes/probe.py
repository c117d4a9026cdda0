"""Asks a driver how it behaves, and prints its answers. Usage: probe.py TOPIC [CASE...].

A topic is a module beside this one. Each of its cases yields questions with their answers, in a
process of its own. TOPIC.txt has what an H200 answered, with driver 580 and the runtime of CUDA 13.
The driver crashes on some bad arguments, so no case may give it those.
"""

import importlib
import os
import signal
import sys
import traceback

from calls import CASES

AT_ONCE = 6
SECONDS = 60


def start(case):
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, reading
    signal.alarm(SECONDS)
    try:
        for question, answer in case():
            os.write(writing, f"{case.__name__}: {question}: {answer}\n".encode())
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        os.write(writing, f"{case.__name__}: raised {error!r}\n".encode())
    os._exit(0)


def finish(case, child, reading):
    with open(reading) as answers:
        print(answers.read(), end="")
    if status := os.waitpid(child, 0)[1]:
        print(f"{case.__name__}: ended with status {status}")


def main(topic, *names):
    # Loading a kernel at its first launch would wait for streams that a case holds up.
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"
    importlib.import_module(topic)
    running = []
    for case in CASES:
        if len(running) == AT_ONCE:
            finish(*running.pop(0))
        if not names or case.__name__ in names:
            running.append((case, *start(case)))
    for each in running:
        finish(*each)


main(*sys.argv[1:])
