"""BMTK's `Config`: a dict that a run script may edit before it builds a simulation."""

import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tickwise.errors import InputError
from tickwise.runtime.reads import recording_reads
from tickwise.sonata import config as sections
from tickwise.sonata.config_files import ConfigFiles, local_path
from tickwise.sonata.manifest import Unresolved
from tickwise.sonata.text_files import MAX_JSON_DEPTH

_OUTPUT_FILES = ("log_file", "spikes_file", "spikes_file_csv")


def _section(name: str) -> Any:
    """An attribute that is the same dict as a top-level key."""
    return property(
        lambda config: config.setdefault(name, {}), lambda config, value: config.update({name: value})
    )


def _key(section: str, name: str, default: Any = None) -> Any:
    """An attribute that is the same thing as a key of a section, for reading and for setting."""
    return property(
        lambda config: config.get(section, {}).get(name, default),
        lambda config, value: config.setdefault(section, {}).update({name: value}),
    )


class Config(dict[str, Any]):
    """A config as a dict to edit, with its variables expanded and its includes merged.

    `config.run`, `.tstop`, `.output_dir` and the like are the same things as the keys. As in BMTK, relative
    paths start at the working folder if the network is found from there, and otherwise at the config's.
    """

    run, inputs, reports, output = map(_section, ("run", "inputs", "reports", "output"))
    components, networks = map(_section, ("components", "networks"))
    conditions, node_sets = map(_section, ("conditions", "node_sets"))
    nodes, edges = _key("networks", "nodes", ()), _key("networks", "edges", ())
    dt, tstop, tstart = _key("run", "dt"), _key("run", "tstop"), _key("run", "tstart", default=0.0)
    output_dir, log_file = _key("output", "output_dir", default="output"), _key("output", "log_file")
    overwrite_output = _key("output", "overwrite_output_dir", False)
    target_simulator = property(
        lambda config: config.get("target_simulator"),
        lambda config, name: config.update(target_simulator=name),
    )

    def __init__(self, content: Mapping[str, Any], files: ConfigFiles | None = None) -> None:
        self._files = files or ConfigFiles.read(Path.cwd() / "sonata_config.json", _plain(content))
        self.input_files: set[Path] = set()
        # A script that ran on BMTK has paths that start at the working folder.
        if self._files.has_nodes_under(Path.cwd()):
            self._files.base = Path.cwd()
        super().__init__(copy.deepcopy(self._files.content))
        self._shown = self._show_output_paths()
        self["config_path"], self["config_dir"] = str(self._files.path), str(self._files.path.parent)

    @classmethod
    def from_json(cls, config_file: str | os.PathLike[str], validate: bool = False, **variables: Any) -> Self:
        """Read a file. The keywords fill `${name}`."""
        path = Path(os.path.abspath(os.path.expanduser(config_file)))
        with recording_reads() as read:
            config = cls({}, ConfigFiles.read(path, variables=_plain(variables)))
        config.input_files = read
        return config

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any], validate: bool = False, **variables: Any) -> Self:
        """Take a dict. The keywords fill `${name}`."""
        path = Path(os.path.abspath(config_dict.get("config_path", "sonata_config.json")))
        return cls({}, ConfigFiles.read(path, _plain(config_dict), _plain(variables)))

    @classmethod
    def load(cls, config: "Mapping[str, Any] | str | os.PathLike[str]", **variables: Any) -> "Config":
        if isinstance(config, Config):
            return config
        return (cls.from_dict if isinstance(config, Mapping) else cls.from_json)(config, **variables)  # type: ignore[arg-type]

    def validate(self) -> bool:
        """A config is always checked, when a simulation is built from it."""
        return True

    def build_env(self, force: bool = False) -> None:
        """Make the output folder. Unlike BMTK, this deletes nothing."""
        entry = self.checked()["output"].get("output_dir", "output")
        if isinstance(entry.value, str):
            entry.path().mkdir(parents=True, exist_ok=True)

    def checked(self, circuit_of: "Config | None" = None) -> sections.ConfigKeys:
        """Return the config as it stands now, with a note of what the script has changed.

        The networks and components are those of `circuit_of`, if it is given.
        """
        # Merely looking at `config.reports` adds an empty section, which is no edit.
        content = {
            key: value for key, value in _plain(self).items() if value != {} or key in self._files.content
        }
        output = content.get("output")
        untouched = {
            key: pair
            for key, pair in self._shown.items()
            if isinstance(output, dict) and output.get(key) == pair[0]
        }
        for key, (_, given) in untouched.items():
            content["output"][key] = given
        changed = [key for key in _changes(self._files.content, content) if not key.startswith("config_")]
        if "output_dir" not in untouched:
            # Files that the script left alone follow the folder that it moved.
            for key, (shown, _) in untouched.items():
                content["output"][key] = _within(self._shown["output_dir"][0], shown)
        files = replace(self._files, content=content)
        if circuit_of is not None and circuit_of is not self:
            files = files.with_sections(circuit_of.checked().files, ("networks", "components"))
        config = sections.ConfigKeys(files)
        if changed:
            config.notes.append(f"The script changed {', '.join(changed):.400}.")
        return config

    def _show_output_paths(self) -> dict[str, tuple[Any, Any]]:
        """Scripts open the results by these keys, which BMTK joins to their folder."""
        output = self.get("output")
        folder = output.get("output_dir") if isinstance(output, dict) else None
        if not isinstance(output, dict) or not isinstance(folder, str) or isinstance(folder, Unresolved):
            return {}
        start = sections.ConfigKeys(self._files)["output"].get("output_dir").folder
        place = Path(os.path.abspath(local_path(folder, start)))

        def joined(name: Any) -> Any:
            if not isinstance(name, str):
                return [joined(member) for member in name] if isinstance(name, list) else name
            whole = Path(os.path.abspath(local_path(name, start)))
            return str(whole if place != start and whole.is_relative_to(place) else local_path(name, place))

        shown = {"output_dir": str(place)} | {
            key: joined(output[key]) for key in _OUTPUT_FILES if key in output
        }
        pairs = {key: (copy.copy(value), output[key]) for key, value in shown.items()}
        output.update(shown)
        return pairs


def _within(folder: str, name: Any) -> Any:
    if isinstance(name, list):
        return [_within(folder, member) for member in name]
    return name.removeprefix(folder + os.sep) if isinstance(name, str) else name


def _plain(value: Any, levels_left: int = MAX_JSON_DEPTH) -> Any:
    """Return a copy in JSON's types. Scripts put paths, tuples and NumPy values into configs."""
    if not levels_left:
        raise InputError(f"the config is nested deeper than {MAX_JSON_DEPTH} levels, the limit")
    if isinstance(value, Mapping):
        return {str(key): _plain(member, levels_left - 1) for key, member in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(member, levels_left - 1) for member in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*before, *after]):
        old, new = before.get(key), after.get(key)
        if isinstance(old or {}, dict) and isinstance(new, dict):
            yield from _changes(old or {}, new, f"{prefix}{key}.")
        elif old != new:
            yield prefix + key
