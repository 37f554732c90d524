"""Runs the examples of a page in order, in the working folder, as a reader would.

| A fenced block | Is |
|---|---|
| `python` | run, in one namespace for the page |
| `sh` | run, on the pages that teach. Each line must succeed, unless its comment says `exits with 1` |
| with `title="NAME.py"` or `title="NAME.sh"` | saved under that name |
| with `title="Output"` | looked for in what the block before it printed. `...` stands for any text |
| with a peer's name as its title | left out, since it needs the peer |
"""

import io
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from typer.testing import CliRunner

from tickwise.cli import app

ROOT = Path(__file__).parents[1]
PEERS = ("BMTK", "NEST", "Brian 2", "snnTorch")
# Other pages show commands for files and machines that only the reader has.
TEACHING_FOLDERS = ("start", "how-to", "coming-from")

_FENCE = re.compile(r'^ *```(\w*)(?: title="([^"]*)")?([^\n]*)\n(.*?)^ *```', re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    title: str
    text: str
    first_line: int


def blocks_of(text: str, first_line: int = 1) -> Iterator[Block]:
    for fence in _FENCE.finditer(text):
        if fence[3].strip():
            raise ValueError(f"the tests cannot tell what to do with {fence[0].splitlines()[0]}")
        line = first_line + text.count("\n", 0, fence.start(4))
        yield Block(fence[1], fence[2] or "", dedent(fence[4]), line)


def examples_of(page: Path) -> list[Block]:
    languages = ("python", "sh", "text") if page.parent.name in TEACHING_FOLDERS else ("python",)
    blocks = blocks_of(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block.language in languages and block.title not in PEERS]


def run_examples(blocks: list[Block], source: Path) -> None:
    namespace, printed = {"__name__": "__main__"}, ""
    for block in blocks:
        place = f"{source}:{block.first_line}"
        if block.title == "Output":
            pattern = ".*".join(map(re.escape, " ".join(block.text.split()).split("...")))
            assert re.search(pattern, " ".join(printed.split())), f"{place}: the output was\n{printed}"
        elif block.title.endswith((".py", ".sh")):
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "sh":
            printed = "".join(_run_command(line, place) for line in block.text.splitlines() if line.strip())
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as output:
                # Blank lines in front make a traceback point at the line of the page.
                exec(compile("\n" * (block.first_line - 1) + block.text, str(source), "exec"), namespace)
            printed = output.getvalue()


def _run_command(line: str, place: str) -> str:
    program, *arguments = shlex.split(line, comments=True)
    if program == "tickwise":
        # In this process, which saves the imports of each command.
        done = CliRunner().invoke(app, arguments, prog_name=program, catch_exceptions=False)
        status, printed = done.exit_code, done.output
    else:
        command = [sys.executable if program == "python" else program, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        status, printed = process.returncode, process.stdout + process.stderr
    assert status == int("exits with 1" in line), f"{place}: `{line}` gave {status}\n{printed}"
    return printed
