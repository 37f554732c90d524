"""Whether the ranks have loaded the same model, where their hosts may each have a copy of its files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tickwise.runtime.agreement import require_agreement
from tickwise.runtime.files import file_version
from tickwise.runtime.ranks import World


def require_same_files(ranks: World, paths: Iterable[Path]) -> None:
    """Files go by their names, since folders may differ. One that all ranks share is not read."""
    by_name = defaultdict(list)
    for path in filter(Path.is_file, sorted(paths)):
        by_name[path.name].append(path)
    marks = {name: [(path.stat().st_ino, *file_version(path)) for path in by_name[name]] for name in by_name}
    first, *others = ranks.allgather(marks)
    # What a user's function reads, it reads on rank 0 alone.
    common = [name for name in first if all(name in other for other in others)]
    copies = [name for name in common if any(other[name] != first[name] for other in others)]
    digests = {f"file {name}": b"".join(sorted(map(_digest, by_name[name]))) for name in copies}
    require_agreement(ranks, digests, "give all hosts the same files")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
