"""A config as its files give it: variables expanded, and the files that it includes merged in."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tickwise.errors import InputError
from tickwise.sonata.manifest import Clock, Manifest, Unresolved
from tickwise.sonata.text_files import read_json

MAX_INCLUDE_DEPTH = 8
INCLUDES = ("network", "simulation")
REMARKS = ("comment", "description", "version", "simulator", "config_path", "config_dir")


def local_path(text: str, folder: Path = Path()) -> Path:
    """Return a path as people type it, with `~` or with Windows' backslashes. It counts from `folder`."""
    # What ${configdir} put in front is this machine's own.
    head = str(folder) if folder.is_absolute() and text.startswith(str(folder)) else ""
    if re.match(r"[A-Za-z]:[\\/]", text) and not Path(text).drive:
        raise InputError(f"{text!r} is on a Windows drive; give the path on this machine")
    return folder / os.path.expanduser(head + text.removeprefix(head).replace("\\", "/"))


@dataclass(eq=False)
class ConfigFiles:
    """`origins` has the file of each key, such as `run` or `run.dt`, that lies in another than its parent."""

    path: Path
    content: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Path] = field(default_factory=dict)
    # Where relative paths start, if not at the folder of their file.
    base: Path | None = None
    paths: set[Path] = field(default_factory=set)

    @classmethod
    def read(
        cls, path: Path, content: dict[str, Any] | None = None, variables: Mapping[str, Any] | None = None
    ) -> "ConfigFiles":
        """Read the file, unless its `content` is given. `variables` replace those of the manifests."""
        files = cls(path)
        files._add(path, read_json(path) if content is None else content, variables or {}, Clock(), 0)
        return files

    def with_sections(self, other: "ConfigFiles", names: Sequence[str]) -> "ConfigFiles":
        """Return a copy in which these top-level keys, and the start of relative paths, are another's."""
        content = self.content | {name: other.content.get(name) for name in names}
        origins = {key: file for key, file in self.origins.items() if key.partition(".")[0] not in names}
        origins |= {key: file for key, file in other.origins.items() if key.partition(".")[0] in names}
        return replace(self, content=content, origins=origins, base=other.base)

    def digest(self, left_out: Set[str]) -> str:
        """Hash the content without keys such as `.run.tstop` or `*.seq_len`. The model's folder may move."""

        def kept(value: Any, key: str) -> Any:
            if isinstance(value, dict):
                names = [name for name in value if left_out.isdisjoint((f"{key}.{name}", f"*.{name}"))]
                return {name: kept(value[name], f"{key}.{name}") for name in names}
            if isinstance(value, list):
                return [kept(member, key) for member in value]
            return value.removeprefix(str(self.path.parent)) if isinstance(value, str) else value

        text = json.dumps(kept(self.content, ""), sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()

    def folder(self, file: Path) -> Path:
        return self.base or file.parent

    def has_nodes_under(self, base: Path | None) -> bool:
        """Whether the first nodes file is found when relative paths start there."""
        try:
            name = self.content["networks"]["nodes"][0]["nodes_file"]
        except (KeyError, IndexError, TypeError):
            return False
        file = self.origins.get("networks.nodes", self.origins["networks"])
        return isinstance(name, str) and os.path.isfile(local_path(name, base or file.parent))

    def _add(
        self, path: Path, content: dict[str, Any], variables: Mapping[str, Any], clock: Clock, depth: int
    ) -> None:
        if depth > MAX_INCLUDE_DEPTH:
            raise InputError(
                f"{path} includes itself, or lies over {MAX_INCLUDE_DEPTH} includes deep; undo that"
            )
        self.paths.add(path.absolute())
        manifest = Manifest(path, content.get("manifest", {}), variables, clock)
        content = manifest.expand({key: value for key, value in content.items() if key != "manifest"})
        included = {key: content.pop(key) for key in INCLUDES if key in content}
        self._merge(self.content, content, "", self.path, path)
        for key, name in included.items():
            if isinstance(name, Unresolved):
                raise name.refuse(path)
            if not isinstance(name, str):
                raise InputError(f"{path}: {key} is {name!r:.60}; it must be the path of a config file")
            other = local_path(name, path.parent)
            self._add(other, read_json(other), variables, clock, depth + 1)

    def _merge(
        self, into: dict[str, Any], added: dict[str, Any], prefix: str, holder: Path, file: Path
    ) -> None:
        for name, value in added.items():
            key = prefix + name
            first_file = self.origins.get(key, holder)
            if name not in into:
                into[name], self.origins[key] = value, file
            elif isinstance(value, dict) and isinstance(into[name], dict):
                self._merge(into[name], value, f"{key}.", first_file, file)
            elif not (_is_remark(key) or _same(into[name], first_file.parent, value, file.parent)):
                raise InputError(
                    f"{first_file}: {key} is {into[name]!r:.60}, but the included {file} gives "
                    f"{value!r:.60}; keep one of the two"
                )


def _same(first: Any, first_folder: Path, second: Any, second_folder: Path) -> bool:
    """Whether the values of two files agree. Each may spell a path in its way."""
    if first == second:
        return True
    if isinstance(first, str) and isinstance(second, str):
        paths = local_path(first, first_folder), local_path(second, second_folder)
        return os.path.normpath(paths[0]) == os.path.normpath(paths[1])
    if isinstance(first, list) and isinstance(second, list):
        first, second = dict(enumerate(first)), dict(enumerate(second))
    return (
        isinstance(first, dict)
        and isinstance(second, dict)
        and first.keys() == second.keys()
        and all(_same(first[key], first_folder, second[key], second_folder) for key in first)
    )


def _is_remark(key: str) -> bool:
    name = key.rpartition(".")[2]
    return not name[:1].isalnum() or name in REMARKS
