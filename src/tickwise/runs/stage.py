"""A run's output folder while the run goes on: no file replaces an earlier one until all are whole."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tickwise.errors import InputError
from tickwise.runs import recognition
from tickwise.runs.outputs import OutputFiles
from tickwise.runs.ownership import (
    InputFiles,
    Ownership,
    config_name,
    is_same_config,
    listing,
    recorded_config,
)
from tickwise.runs.run_json import RECORD_NAME, RunRecord, earlier_record, write_record
from tickwise.runtime.files import Staging, flush_to_disk, holds, remove_leftovers, require_writable
from tickwise.runtime.folder_lock import LOCK_NAME, locked_folder
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.ledger import Ledger, Written, stamp
from tickwise.runtime.operating_system import as_compared, replace_file
from tickwise.runtime.ranks import world

# It exists only while files take their names. Afterwards run.json holds the same.
_LEDGER_NAME = ".tickwise-outputs.json"


def kept_path(final: Path) -> Path:
    """Return where a file of an unfinished run lies."""
    return final.with_name(f".{final.name}.tickwise-partial")


class OutputStage(ExitStack):
    """Temporary files that take their final names in `commit`, run.json last.

    `main` are the outputs whose folder gets run.json. `redirect` replaces every output folder, and then
    nothing is written outside it. Only the root rank writes: the others just learn the names.
    """

    def __init__(
        self, main: OutputFiles, redirect: Path | None, config: Path, inputs: Iterable[Path]
    ) -> None:
        super().__init__()
        self.redirect, self.config, self.inputs = redirect, config, InputFiles(inputs)
        self.folder = Path(os.path.abspath(redirect or main.folder))
        self.files: list[Path] = []
        self.main, self._staging = main, Staging()
        self._locked: set[Path] = set()
        self._swept: set[Path] = set()
        # The real places of all outputs, training's too, and the folders on the way to them.
        self._places: set[Path] = set()
        self._folders: set[Path] = set()
        self._stale: list[Path] = []

    def open(self, training_folder: Path | None) -> None:
        """Take the folders. Two runs in one would mix their files, or go on from each other's checkpoints."""
        if world().is_root:
            for folder in filter(None, (self.folder, training_folder)):
                if folder.resolve() not in self._locked:
                    self.enter_context(locked_folder(folder))
                    self._locked.add(folder.resolve())
                    self.reserve(folder / LOCK_NAME)
            self.enter_context(self._staging)
            self._ownership = Ownership(Ledger(self.folder / _LEDGER_NAME), self.config, self.inputs)
            self.reserve(self._ownership.ledger.path)
            self._read_earlier_record()
        self.add(self.main, Path(RECORD_NAME))

    def add(self, outputs: OutputFiles, name: Path, subfolder: str = "") -> Path:
        """Return the temporary path of a file. Making it now finds a bad folder before a long run."""
        outside = self.redirect and (name.is_absolute() or ".." in name.parts)
        typed = (self.redirect or outputs.folder) / (name.name if outside else name)
        final = Path(os.path.abspath(typed))
        final = final.parent / subfolder / final.name
        self.files.append(final)
        if not world().is_root:
            return Path(os.devnull)
        require_writable(final if subfolder else typed)
        self.reserve(final)
        if self._follows_unstamped_run and final.is_file() and recognition.has_our_layout(final):
            # Such a run lists none of what the runs before it left.
            self._ownership.ledger.adopt(final)
        self._ownership.require_replaceable(final, outputs.may_replace)
        temporary = self._staging.add(final)
        temporary.touch()
        return temporary

    def temporary(self, final: Path) -> Path:
        return self._staging.temporaries[final]

    def is_of_another_config(self, final: Path) -> bool:
        ledger = self._ownership.ledger
        written = ledger.files.get(ledger.name(final))
        return written is not None and not is_same_config(written.config, self.folder, self.config)

    def keep(self, final: Path) -> None:
        """Let a file that is still being written outlive this run, for a checkpoint that counts on it."""
        flush_to_disk(self.temporary(final))
        self._staging.temporaries[final] = replace_file(self.temporary(final), kept_path(final))

    def reserve(self, path: Path) -> None:
        """Keep a place for one output alone, and clear its folder of what killed runs left."""
        folder = path.parent.resolve()
        place = as_compared(folder / path.name)
        if place in self._places:
            raise InputError(f"two outputs are named {path}; rename one")
        if clashes := self._places.intersection(place.parents) | self._folders.intersection([place]):
            raise InputError(f"a file and a folder of outputs are both named {min(clashes)}; rename one")
        self._places.add(place)
        self._folders.update(place.parents)
        if folder not in self._swept:
            self._swept.add(folder)
            remove_leftovers(folder, is_locked=any(map(folder.is_relative_to, self._locked)))

    def plan_removals(self) -> list[str]:
        """Once all files are added, choose the earlier ones that would look current. Return notes on them."""
        if not world().is_root:
            return []
        stale, of_others = self._ownership.left_over(self.files)
        if self.main.clears_folder:
            stale, of_others = stale + of_others, []
        self._stale = stale if self.main.may_replace else []
        kept = [path for path in stale + of_others if path not in self._stale]
        notes = {
            "This run does not write {}, so the earlier run's go when it ends.": self._stale,
            "The output folder keeps {} from other runs, which run.json does not describe.": kept,
        }
        return [text.format(listing(paths, self.folder)) for text, paths in notes.items() if paths]

    def commit(self, record: RunRecord) -> None:
        """On the root: write run.json, name all files, and remove the stale ones."""
        ledger, (record_path, *others) = self._ownership.ledger, self.files
        earlier = {
            name: written
            for name, written in ledger.files.items()
            if name != RECORD_NAME and (path := self.folder / name) not in self._stale and path.is_file()
        }
        staged, config = self._staging.temporaries, self._ownership.config_name
        record.written = earlier | {ledger.name(p): Written([stamp(staged[p])], config) for p in others}
        write_record(staged[record_path], record)
        with uninterrupted():
            self._ownership.commit(self._staging)
            self._ownership.remove(self._stale)
            self._remove_stale_page(record.digest)
            ledger.path.unlink()
            for folder in {(self.folder / name).parent for name in earlier}:
                remove_leftovers(folder)

    def _read_earlier_record(self) -> None:
        ledger, record = self._ownership.ledger, earlier_record(self.folder)
        self._follows_unstamped_run = bool(record and record.written is None)
        # It says itself whose it is, and may have been annotated.
        ledger.files.pop(RECORD_NAME, None)
        if record and record.written is not None:
            ledger.files = record.written | ledger.files
        elif record:
            config = config_name(recorded_config(record.config, self.folder, self.config), self.folder)
            for path in recognition.unstamped_outputs(self.folder, record):
                if ledger.name(path) not in ledger.files:
                    ledger.adopt(path, config)

    def _remove_stale_page(self, digest: str) -> None:
        page = self.folder / recognition.REPORT_NAME
        is_ours = self.main.may_replace and page.is_file() and recognition.is_report_page(page)
        if is_ours and not holds(page, digest.encode()):
            page.unlink()
