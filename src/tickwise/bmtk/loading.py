"""The entrance for config files."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Real
from pathlib import Path

from tickwise.bmtk.plugins import in_place_of_bmtk, run_plugin
from tickwise.errors import InputError
from tickwise.runs.job import Job
from tickwise.runtime.files import file_version
from tickwise.runtime.reads import recording_reads
from tickwise.sonata.config import ConfigKeys
from tickwise.sonata.config_files import ConfigFiles

PathLike = str | os.PathLike[str]

# Each is imported when it is needed, so that a run does not wait for the other.
_SIMULATORS = {"NEST": "pointnet", "PointNet": "pointnet", "RNN": "dpointnet", "DPointNet": "dpointnet"}


@dataclass(frozen=True)
class ConfigWithPlugins:
    """A config's path that brings its plugins along, wherever a path is taken and loaded."""

    path: Path
    plugins: Sequence[Path]

    def __fspath__(self) -> str:
        return str(self.path)


def load(
    config_path: PathLike, plugins: PathLike | Sequence[PathLike] = (), *, duration_ms: float | None = None
) -> Job:
    """Read a PointNet or DPointNet config. Edges stay in their files, and are checked when they are read.

    Args:
        config_path: The config, as `docs/reference/sonata.md` describes it.
        plugins: Python files that are run first, to register the functions and models that the config names.
            What they register holds for this load alone.
        duration_ms: Replaces `run.tstop`, or the length of each inference.
    """
    if duration_ms is not None and not (isinstance(duration_ms, Real) and duration_ms > 0):
        raise InputError(f"--duration-ms is {duration_ms!r}; it must be above 0")
    started = time.perf_counter()
    names = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    paths = [_absolute(name) for name in (*getattr(config_path, "plugins", ()), *names)]
    with recording_reads() as read, in_place_of_bmtk(paths):
        digests = {path: run_plugin(path) for path in dict.fromkeys(paths)}
        config = _read_config(_absolute(config_path))
        implied = "RNN" if config["rnn_cell_params"].value else "NEST"
        simulator = config["target_simulator"].pick(_SIMULATORS, implied)
        job = import_module(f"tickwise.bmtk.{simulator}.loading").load_job(config, duration_ms)
    job.input_files |= read
    job.input_versions = {path: file_version(path) for path in job.input_files if path.is_file()}
    job.plugins = digests
    job.load_seconds = time.perf_counter() - started
    return job


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _read_config(path: Path) -> ConfigKeys:
    files = ConfigFiles.read(path)
    config = ConfigKeys(files)
    if not files.has_nodes_under(None) and files.has_nodes_under(Path.cwd()):
        files.base = Path.cwd()
        config.notes.append(
            "The network is not beside the config, so as in BMTK, paths start at the working folder."
        )
    return config
