"""The block in which a launcher's ranks share their work, and how it ends when some of them fail."""

import functools
import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tickwise.errors import InputError, SimulationError, TickwiseError
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.launchers import launch
from tickwise.runtime.mpi_library import put_off_start
from tickwise.runtime.ranks import LostRankError, World, within, world

if TYPE_CHECKING:
    from tickwise.runtime.mpi_world import MpiWorld


@contextmanager
def mpi_ranks() -> Iterator[World]:
    """Share the block's simulations and training among the ranks that `mpirun` or `srun` started.

    All ranks must make the same calls. The value has `rank` and `size`; without a launcher they are 0 and 1.
    If ranks fail, the lowest of them raises its error, and all others exit with status 1.
    A rank that cannot be reached for 60 s, or `TICKWISE_RANK_TIMEOUT_S`, ends the program on all of them.
    """
    with sharing_ranks(arrive_together=False) as ranks:
        yield ranks


@contextmanager
def sharing_ranks(*, arrive_together: bool) -> Iterator[World]:
    """If ranks `arrive_together`, none has work of its own before the block, so that a late one is lost."""
    if launch().size == 1 or world().size > 1:
        yield world()
        return
    from tickwise.runtime.heartbeat import load_loop

    # MPI's start brings the ranks into step, and nothing slow may come between it and the first beat.
    code = _source_digest()
    load_loop()
    try:
        if arrive_together:
            put_off_start()
        from tickwise.runtime.mpi_world import MpiWorld

        ranks = MpiWorld(launch(), arrive_together)
    except (ImportError, RuntimeError, InputError) as error:
        # Every rank says why, since none can learn whether another has.
        raise _unusable(error) from None
    try:
        with _ending_together(ranks), within(ranks):
            with uninterrupted():
                ranks.connect(code)
            yield ranks
    except LostRankError:
        ranks.watchdog.end_run()


@contextmanager
def _ending_together(ranks: "MpiWorld") -> Iterator[None]:
    try:
        yield
        ranks.barrier()
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            ranks.barrier()
            raise
        failures = ranks.fail(_summary(error))
        if ranks.rank != min(failures):
            raise SystemExit(1) from None
        where = f"rank {ranks.rank} of {ranks.size}"
        where += f" on {ranks.hosts[ranks.rank]}" if len(set(ranks.hosts)) > 1 else ""
        if isinstance(error, KeyboardInterrupt):
            raise SimulationError(f"{where} was told to stop, so all ranks have stopped") from None
        if isinstance(error, TickwiseError) and len(failures) < ranks.size:
            raise type(error)(f"{where}: {error}") from None
        error.add_note(f"This was on {where}. All ranks have stopped.")
        raise
    finally:
        # A signal must not take the place of the error that is on its way.
        with suppress(KeyboardInterrupt) if sys.exception() else nullcontext():
            ranks.disconnect()


@functools.cache
def _source_digest() -> str:
    """Two checkouts may have one version number."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("[!.]*")):
        if path.suffix in (".py", ".cu"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _summary(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip()


def _unusable(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    cause = str(error).partition("\n")[0]
    return InputError(
        f"a launcher started {launch()}, but MPI cannot be loaded ({cause}); run "
        '`pip install ".[mpi]"` in the checkout, and load the launcher\'s MPI library'
    )
