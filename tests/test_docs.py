"""Every example in the README, the manual and the docstrings runs. `docs/page_examples.py` has the rules."""

import ast
import doctest
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from draw_figures import PAGES as PAGES_WITH_DRAWINGS
from draw_figures import pictures_of
from page_examples import ROOT, blocks_of, examples_of, run_examples

import tickwise
from tickwise.runs.simulation_checkpoint import SimulationCheckpoint

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if examples_of(page)]


def docstrings_with_examples():
    for path in sorted(ROOT.glob("src/**/*.py")):
        source = path.read_text(encoding="utf-8")
        if "```" not in source and ">>> " not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and ("```" in text or ">>> " in text):
                yield pytest.param(path, node.lineno, text, id=f"{path.stem}:{node.lineno}")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_of_a_page_run_in_order(page):
    run_examples(examples_of(page), page)
    for picture in pictures_of(page) if page in PAGES_WITH_DRAWINGS else ():
        assert Path(picture.name).exists()


@pytest.mark.parametrize(("path", "line", "text"), list(docstrings_with_examples()))
def test_the_examples_of_a_docstring_run(path, line, text):
    run_examples(list(blocks_of(text, line)), path)
    session = doctest.DocTestParser().get_doctest(text, {}, path.stem, str(path), line - 1)
    assert not doctest.DocTestRunner(verbose=False).run(session).failed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('```python\nprint(12)\n```\n```text title="Output"\n13\n```', "the output was"),
        ("```sh\ntickwise run --no-such-option\n```", "gave 2"),
        ("```sh\ntickwise --version  # exits with 1\n```", "gave 0"),
        ("  ```python\n  assert False, 'indented'\n  ```", "indented"),
    ],
)
def test_a_wrong_example_fails(text, message):
    with pytest.raises(AssertionError, match=message):
        run_examples(list(blocks_of(text)), Path("page.md"))


@pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash and process groups")
def test_the_slurm_script_goes_on_after_sigterm():
    [script] = [block for block in examples_of(ROOT / "docs/how-to/cluster.md") if block.title == "job.sh"]
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/activate").write_text(
        f"""
        export SLURM_CPUS_PER_TASK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1
        srun() {{
            while [[ $1 != tickwise ]]; do shift; done
            exec {shlex.quote(sys.executable)} -m "$@"
        }}
        """
    )
    config, job = tickwise.models.cuba(200).write("model"), ["bash", "-c", script.text]

    def set_length(duration_ms):
        settings = json.loads(config.read_text())
        settings["run"]["tstop"] = duration_ms
        config.write_text(json.dumps(settings))

    set_length(3e5)
    with subprocess.Popen(job) as first:
        try:
            while not has_written_spikes():
                assert first.poll() is None
                time.sleep(0.01)
        finally:
            first.send_signal(signal.SIGTERM)
    reached = SimulationCheckpoint.read(Path("out/checkpoint.safetensors")).reached["simulation"].state.tick
    set_length(reached // 10 + 50.0)
    second = subprocess.run(job, capture_output=True, text=True, timeout=300, check=True)
    assert f"Going on from the checkpoint: simulation at tick {reached:,}" in second.stdout
    assert f"Digest {tickwise.load(config).simulate().digest}" in second.stdout


def has_written_spikes():
    """Only spikes make a file of this run larger than its headers."""
    with suppress(FileNotFoundError):
        return any(file.stat().st_size > 16_384 for file in Path("out").glob(".unfinished-*/*"))
