"""Time Tickwise beside its peers, each in a fresh process, and print the results as Markdown tables."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from cases import CASES, DEFAULT_CASES, Row
from harness import Bench, BenchmarkError, unpack_commit
from peers import INSTALLED_PEERS

from tickwise.runtime.resources import thread_count


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:20}{case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"cases:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"cases to run, or 'all' (default: {' '.join(DEFAULT_CASES)})",
    )
    add("--repeat", type=positive, default=1, help="runs of each measurement; the median one is shown")
    add("--threads", type=positive, default=thread_count(None), help="peers try 1 and this (default: all)")
    add("--skip-peers", action="store_true", help="time Tickwise alone")
    add("--skip-one-thread", action="store_true", help="do not try the peers on one thread")
    add(
        "--beside",
        metavar="COMMIT",
        help="also time that commit, in turn with this tree; it needs its dependencies",
    )
    add("--quick", action="store_true", help="run a tenth of each duration, to check the set-up")
    add(
        "--peers",
        type=Path,
        default=os.environ.get("TICKWISE_PEERS"),
        help="folder with a virtual environment for each peer, by its name (default: $TICKWISE_PEERS); "
        f"those that it lacks are installed in benchmarks/{INSTALLED_PEERS.name}",
    )
    add(
        "--data",
        type=Path,
        default=os.environ.get("TICKWISE_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"),
        help="folder with the reference models sonata/ and dpointnet/ (default: $TICKWISE_TEST_DATA)",
    )
    arguments = parser.parse_args()
    for name in set(arguments.cases) - {*CASES, "all"}:
        parser.error(f"there is no case {name!r}; there are: {', '.join(CASES)}")
    return arguments


def print_tables(rows: list[Row]) -> None:
    """Print one table for each set of columns."""
    for header in dict.fromkeys(tuple(row) for row in rows):
        lines = [header, *(tuple(row.values()) for row in rows if tuple(row) == header)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, tuple("-" * width for width in widths))
        print()
        for line in lines:
            print("| " + " | ".join(map(str.ljust, line, widths)) + " |")


def main(scratch: Path) -> int:
    options = parse_arguments()
    bench = Bench(
        options.threads,
        options.repeat,
        options.quick,
        options.skip_peers,
        options.peers,
        options.data,
        options.skip_one_thread,
        options.beside and unpack_commit(options.beside, scratch),
    )
    rows, failures = [], []
    for name in CASES if "all" in options.cases else options.cases or DEFAULT_CASES:
        try:
            rows += CASES[name](bench)
        except BenchmarkError as error:
            failures.append(f"{name} did not run: {error}")
    print(f"{platform.platform()}, {thread_count(None)} cores, median of {options.repeat}")
    if options.quick:
        print("Durations are a tenth of those named: these figures only check the set-up.")
    print_tables(rows + bench.commit_rows)
    for failure in failures:
        print(f"\n{failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
