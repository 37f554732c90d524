"""A record of the files that Tickwise wrote in a folder, by which it knows what it may replace."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from tickwise.errors import InputError
from tickwise.runtime.files import Staging, atomic_path, is_vacant
from tickwise.runtime.operating_system import as_compared, relative_name

FORMAT, FORMAT_VERSION = "tickwise files", 2
_N_BLOCKS, _BLOCK_BYTES = 16, 2**20


def stamp(path: Path) -> str:
    """Return a file's size and a hash, which a copy shares. Above 16 MiB it covers 16 evenly spaced MiB."""
    size, digest = path.stat().st_size, hashlib.sha256()
    last_start = max(size - _BLOCK_BYTES, (_N_BLOCKS - 1) * _BLOCK_BYTES)
    with path.open("rb") as file:
        for block in range(_N_BLOCKS):
            file.seek(block * last_start // (_N_BLOCKS - 1))
            digest.update(file.read(_BLOCK_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"


@dataclass(frozen=True)
class Written:
    """A file has one of `stamps`: there are two while it is replaced. `config` is that of its run."""

    stamps: list[str]
    config: str | None = None


class Ledger:
    """`files` and their configs are named from the folder of `path`, so that the folder can move."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        self.files: dict[str, Written] = {} if is_vacant(path) else self._read()

    def name(self, path: Path) -> str:
        """Where the system ignores case, a file keeps the spelling under which it is listed."""
        name = relative_name(path, self.folder)
        if name in self.files or not os.path.exists(path):
            return name
        same = as_compared(Path(name))
        return next((listed for listed in self.files if as_compared(Path(listed)) == same), name)

    def is_intact(self, path: Path) -> bool:
        """Whether this file is listed, and still as it was written."""
        written = self.files.get(self.name(path))
        return written is not None and path.is_file() and stamp(path) in written.stamps

    def adopt(self, path: Path, config: str | None = None) -> None:
        self.files[self.name(path)] = Written([stamp(path)], config)

    def commit(self, staging: Staging, config: str | None = None) -> None:
        """Name the staged files. They are listed first, so a kill at any moment leaves none unknown."""
        new = {self.name(final): stamp(temporary) for final, temporary in staging.temporaries.items()}
        for name, final in zip(new, staging.temporaries, strict=True):
            self.files[name] = Written([new[name], *([stamp(final)] if final.is_file() else [])], config)
        self.save()
        staging.commit()
        self.files |= {name: Written([value], config) for name, value in new.items()}

    def save(self) -> None:
        files = {name: asdict(written) for name, written in self.files.items()}
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, "files": files}
        with atomic_path(self.path) as temporary:
            temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8", newline="")

    def _read(self) -> dict[str, Written]:
        try:
            content = json.loads(self.path.read_bytes() if self.path.is_file() else b"")
            if content["format_version"] == 1:
                return self._from_times(content["files"])
            files = {name: Written(**entry) for name, entry in content["files"].items()}
            if (content["format"], content["format_version"]) == (FORMAT, FORMAT_VERSION) and all(
                isinstance(entry.stamps, list) and isinstance(entry.config, str | None)
                for entry in files.values()
            ):
                return files
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise InputError(
            f"{self.path} is not a record that this Tickwise wrote; move it, or choose another folder"
        )

    def _from_times(self, files: dict[str, list[int]]) -> dict[str, Written]:
        """Version 1, which exports wrote, has each file's size and modification time."""
        found = {name: (self.folder / name).stat() for name in files if (self.folder / name).is_file()}
        return {
            name: Written([stamp(self.folder / name)])
            for name, status in found.items()
            if files[name] == [status.st_size, status.st_mtime_ns]
        }
