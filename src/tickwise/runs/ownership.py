"""Which files a run may replace or remove: those that a run wrote, unchanged, and none that it reads."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tickwise.errors import InputError
from tickwise.runs.recognition import names_itself
from tickwise.runs.simulation_checkpoint import is_simulation_checkpoint, is_spike_log
from tickwise.runtime.files import Staging, is_vacant, require_writable
from tickwise.runtime.ledger import Ledger
from tickwise.runtime.operating_system import relative_name

_MAX_LISTED = 5


def config_name(config: Path, folder: Path) -> str:
    """Name a config from a folder of its outputs, so that the name holds when both move together."""
    return relative_name(config.parent.resolve() / config.name, folder.resolve())


def is_same_config(name: str | None, folder: Path, config: Path) -> bool:
    """Whether `config_name` gave `name` for this config. If one has moved alone, the file name decides."""
    if name is None:
        return False
    named = folder / name
    if os.path.exists(named) and config.exists():
        return named.samefile(config)
    return named.name == config.name


def recorded_config(recorded: Path, folder: Path, config: Path) -> Path:
    """Return the config that a folder's run.json means. In a copied model it still names the original."""
    is_copy = recorded.name == config.name and folder.is_relative_to(config.parent)
    return config if is_copy else recorded


def listing(paths: Collection[Path], folder: Path) -> str:
    names = sorted(relative_name(path, folder) for path in paths)
    rest = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + rest


class InputFiles:
    """The files that a job read, under any name: links of both kinds lead to the same inode."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {_inode(path): path for path in paths if os.path.exists(path)}

    def same_as(self, path: Path) -> Path | None:
        return self._paths.get(_inode(path)) if os.path.exists(path) else None


def _inode(path: Path) -> tuple[int, int] | Path:
    status = path.stat()
    # Some network drives of Windows give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


class Ownership:
    """The rule for the files of one ledger."""

    def __init__(self, ledger: Ledger, config: Path, inputs: InputFiles) -> None:
        self.ledger, self._config, self._inputs = ledger, config, inputs
        self.config_name = config_name(config, ledger.folder)

    def require_no_input(self, path: Path) -> None:
        if source := self._inputs.same_as(path):
            alias = "" if os.path.abspath(source) == str(path) else f" as {source}"
            raise InputError(
                f"an output would replace {path}, which the config reads{alias}; "
                "give that output another name, or choose another output folder"
            )

    def require_replaceable(self, path: Path, may_replace: bool = True) -> None:
        self.require_no_input(path)
        require_writable(path)
        is_listed = self.ledger.name(path) in self.ledger.files
        way = next(filter(os.path.lexists, path.parents))
        if path.is_dir():
            cause = "is a folder"
        elif not way.is_dir():
            path, cause = way, "must be a folder, but a file has that name"
        elif path.exists() and not may_replace:
            cause = "exists, and overwrite_results is false"
        elif is_vacant(path) or self.ledger.is_intact(path) or is_simulation_checkpoint(path):
            return
        elif is_listed:
            cause = "has changed since Tickwise wrote it"
        elif path.is_file() and (names_itself(path) or is_spike_log(path)):
            return
        else:
            cause = "exists, and is not from an earlier run of Tickwise"
        raise InputError(f"the output {path} {cause}; move it, or choose another output folder")

    def commit(self, staging: Staging) -> None:
        # Somebody may have put a file there since the run began.
        for final in staging.temporaries:
            self.require_replaceable(final)
        self.ledger.commit(staging, self.config_name)

    def left_over(self, current: Iterable[Path]) -> tuple[list[Path], list[Path]]:
        """Return the files of earlier runs that are not `current`: this config's, and other configs'.

        Only those inside the folder count. The ledger of a copied folder names the original's outer files.
        """
        folder, names = self.ledger.folder, set(map(self.ledger.name, current))
        found: dict[bool, list[Path]] = {True: [], False: []}
        for name, written in self.ledger.files.items():
            path = folder / name
            if name in names or not self.ledger.is_intact(path) or self._inputs.same_as(path):
                continue
            if not path.is_symlink() and path.resolve().is_relative_to(folder.resolve()):
                found[is_same_config(written.config, folder, self._config)].append(path)
        return found[True], found[False]

    def remove(self, paths: Iterable[Path]) -> None:
        """Remove files that are still as they were written, and the folders that this leaves empty."""
        for path in filter(self.ledger.is_intact, paths):
            path.unlink()
            del self.ledger.files[self.ledger.name(path)]
            with suppress(OSError):
                for folder in Path(self.ledger.name(path)).parents[:-1]:
                    (self.ledger.folder / folder).rmdir()
