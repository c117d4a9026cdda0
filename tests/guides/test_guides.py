"""Takes a guide's code blocks in order.

A `console` block's commands must print its other lines, where `...` is any text. A `diff` is
applied. Any other block is a file, named by the comment on its first line.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PINS = ROOT / "tests" / "libraries" / "pins"
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# This checkout stands in for the repository's address, and uv, with its cache, for pip.
STAND_INS = {
    "pip install git+URL": 'uv pip install "$CTXCHECK_WHEEL"',
    "--git URL": '--path "$CHECKOUT"',
}


@pytest.fixture
def environment(tmp_path, guide):
    venv = tmp_path / "venv"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, venv], check=True)
    # NVIDIA's wheels stand in for a toolkit, but lack the name that the linker looks for.
    (toolkit,) = Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13")
    (tmp_path / "libcudart.so").symlink_to(toolkit / "lib" / "libcudart.so.13")
    pins = "torch-2.11.0" if guide.stem == "pytorch" else "light"
    return {
        **{name: it for name, it in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
        "CHECKOUT": str(ROOT),
        "VIRTUAL_ENV": str(venv),
        "UV_CONSTRAINT": str(PINS / f"{pins}.txt"),
        "PATH": f"{venv}/bin:{toolkit}/bin:{os.environ['PATH']}",
        "LIBRARY_PATH": f"{tmp_path}:{toolkit}/lib",
    }


def run(command, shown, folder, environment):
    for written, meant in STAND_INS.items():
        command = command.replace(written, meant)
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    assert (done.returncode != 0) == shown.startswith("error["), f"{command}\n{done.stdout}"
    rest = " ".join(done.stdout.split())
    for line in shown.splitlines():
        for part in " ".join(line.split()).split("..."):
            assert part in rest, f"{command}\nlacks {line!r}:\n{done.stdout}"
            rest = rest[rest.index(part) + len(part) :]


def apply(diff, files):
    before, after = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != dropped)
        for dropped in "+-"
    )
    (file,) = (it for it in files if it.read_text().count(before) == 1)
    file.write_text(file.read_text().replace(before, after))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda it: it.stem)
def test_it_works_as_written(guide, environment, tmp_path):
    folder, files, failures = tmp_path / "project", [], 0
    folder.mkdir()
    for language, text in BLOCK.findall(guide.read_text()):
        if language == "console":
            for command, shown in COMMAND.findall(text):
                run(command, shown, folder, environment)
                failures += shown.startswith("error[")
        elif language == "diff":
            apply(text, files)
        else:
            files.append(folder / text.split()[1])
            files[-1].write_text(text)
    assert failures, "a guide shows a bug being found"
