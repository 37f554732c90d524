"""The folder that an export goes into. It replaces only files that an export wrote and nobody changed."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tickwise.errors import InputError
from tickwise.runtime.files import Staging, is_vacant, remove_leftovers, require_writable
from tickwise.runtime.ledger import Ledger
from tickwise.runtime.operating_system import DEVICE_NAME

RECORD_NAME = "tickwise-export.json"


class ExportFolder:
    """Hands out temporary paths for files, which are named from the folder."""

    def __init__(self, staging: Staging, ledger: Ledger) -> None:
        self.path, self._staging, self._ledger = ledger.folder, staging, ledger
        self._swept: set[Path] = set()
        self._taken: Counter[str] = Counter()

    def free_name(self, subfolder: str, stem: str, suffix: str) -> str:
        """Make a name that any file system takes, and that no other file of this export has in any case."""
        plain = re.sub(r"[^A-Za-z0-9_+-]", "_", stem)[:100]
        plain += "_" * bool(DEVICE_NAME.fullmatch(plain))
        key = f"{subfolder}/{plain}{suffix}".lower()
        self._taken[key] += 1
        return f"{subfolder}/{plain}{f'.{self._taken[key]}' * (self._taken[key] > 1)}{suffix}"

    def add(self, name: str) -> Path:
        final = self.path / name
        require_writable(final)
        if not (is_vacant(final) or self._ledger.is_intact(final)):
            raise InputError(
                f"{final} exists, and is not as Tickwise wrote it; move it, or choose another folder"
            )
        if final.parent not in self._swept:
            self._swept.add(final.parent)
            remove_leftovers(final.parent)
        return self._staging.add(final)

    def write_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        with self.add(name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=" ", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


@contextmanager
def export_folder(path: Path) -> Iterator[ExportFolder]:
    """No file takes its name until all are whole, and then the one that was added first comes last."""
    try:
        with Staging() as staging:
            ledger = Ledger(path / RECORD_NAME)
            yield ExportFolder(staging, ledger)
            ledger.commit(staging)
            ledger.save()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}; make room, or choose another folder") from None


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8", newline="")
