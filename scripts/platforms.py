"""Check the pinned digests on this machine, on Windows under Wine, and on 64-bit Arm under QEMU.

It runs on x86-64 Linux, in an environment that has the `test` extra. The emulated targets need micromamba,
uv, GNU ld, and Debian's wine, wine64 and qemu-user. Each is set up in its own subfolder when first used.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = "3.11"
ARM_CPU = "neoverse-n1"

ARITHMETIC_TESTS = (
    "tests/platforms/test_pinned_digests.py",
    "tests/platforms/test_instructions.py",
    "tests/platforms/test_flush_mode.py",
    "tests/training/test_checkpoints.py::test_a_checkpoint_of_version_1_resumes_to_the_bits_of_its_own_release",
)
# These start processes, which a program under QEMU cannot do by itself.
SYSTEM_TESTS = ("tests/platforms/test_operating_system.py",)

# Rust's libraries, such as pydantic's, take random bytes from a DLL that Wine 8 lacks.
_RANDOM_BYTES_DLL = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


@dataclass(frozen=True)
class Target:
    python: Sequence[str | Path]
    variables: Mapping[str, str]
    tests: Sequence[str]


def native(folder: Path) -> Target:
    return Target([sys.executable], {}, ARITHMETIC_TESTS + SYSTEM_TESTS)


def windows(folder: Path) -> Target:
    wine = _program("wine")
    variables = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # Microsoft's own C library, and no offer to download .NET or a browser.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
        # PyTorch's OpenMP would ask for the NUMA nodes, which Wine does not tell.
        "KMP_AFFINITY": "disabled",
    }
    _install_python(folder, "win-64")
    _install_packages(folder / "Lib/site-packages", "x86_64-pc-windows-msvc", ["potential", "torch", "nir"])
    if not (library := folder / "bcryptprimitives.dll").exists():
        _run([wine, "winecfg", "-v", "win10"], variables)
        (definition := library.with_suffix(".def")).write_text(_RANDOM_BYTES_DLL)
        _run([_program("ld"), "-m", "i386pep", "--shared", "-e", "0", definition, "-o", library])
    return Target([wine, folder / "python.exe"], variables, ARITHMETIC_TESTS + SYSTEM_TESTS)


def arm(folder: Path) -> Target:
    qemu = _program("qemu-aarch64")
    _install_python(folder, "linux-aarch64", "sysroot_linux-aarch64=2.28")
    packages = folder / f"lib/python{PYTHON_VERSION}/site-packages"
    _install_packages(packages, "aarch64-manylinux_2_28", ["potential"])
    libraries = folder / "aarch64-conda-linux-gnu/sysroot"
    python: list[str | Path] = [qemu, "-cpu", ARM_CPU, "-L", libraries, folder / "bin/python"]
    # LLVM would look for the processor in the host's /proc/cpuinfo.
    return Target(python, {"TICKWISE_CPU_NAME": ARM_CPU}, ARITHMETIC_TESTS)


TARGETS = {"native": native, "windows": windows, "arm": arm}


def _program(name: str) -> str:
    return shutil.which(name) or sys.exit(
        f"{name} is not on the PATH; docs/platforms.md lists what to install"
    )


def _run(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> None:
    if subprocess.run(command, env={**os.environ, **(variables or {})}, stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"setting up failed at: {' '.join(map(str, command))}")


def _install_python(folder: Path, platform: str, *packages: str) -> None:
    if not any(folder.glob("conda-meta/python-3*.json")):
        options = ["--quiet", "--yes", "--no-pyc", "--override-channels", "--channel", "conda-forge"]
        wanted = [f"python={PYTHON_VERSION}", *packages]
        _run(
            [_program("micromamba"), "create", *options, "--prefix", folder, "--platform", platform, *wanted]
        )


def _install_packages(site: Path, platform: str, extras: Sequence[str]) -> None:
    """Install again whenever the requirements change. Of Tickwise's own copy, only the version is read."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    optional = [name for extra in extras for name in project["optional-dependencies"][extra]]
    wanted = [*project["dependencies"], *optional, "hypothesis", "mpmath", "pytest"]
    record = site / "tickwise-requirements.txt"
    if not (record.exists() and record.read_text().splitlines() == wanted):
        options = ["--quiet", "--python-version", PYTHON_VERSION, "--python-platform", platform]
        _run([_program("uv"), "pip", "install", *options, "--target", site, *wanted, ROOT])
        record.write_text("\n".join(wanted))


def passes(target: Target, folder: Path, pytest_arguments: Sequence[str]) -> bool:
    """Run tests on this checkout's source. They fail where a digest is not the pinned one."""
    variables = {
        "PYTHONPATH": str(ROOT / "src"),
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "TICKWISE_CACHE_DIR": str(folder / "cache"),
    }
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    names_tests = any((ROOT / word.partition("::")[0]).exists() for word in pytest_arguments)
    command = [*target.python, *pytest, *pytest_arguments, *(() if names_tests else target.tests)]
    # Python under Wine fails on some kinds of standard streams, and never on pipes.
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, **variables, **target.variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        while output := os.read(process.stdout.fileno(), 2**16):
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other arguments go to pytest. Tests that they name replace the usual ones.",
    )
    parser.add_argument("--only", action="append", choices=TARGETS, help="a target; may be repeated")
    parser.add_argument("--folder", type=Path, default=ROOT / "out/platforms", help="keeps the environments")
    options, pytest_arguments = parser.parse_known_args()
    verdicts = {}
    for name in options.only or TARGETS:
        print(f"== {name}", flush=True)
        started, folder = time.monotonic(), options.folder.resolve() / name
        verdicts[name] = passes(TARGETS[name](folder), folder, pytest_arguments), time.monotonic() - started
    for name, (has_passed, seconds) in verdicts.items():
        print(f"{name}: {'passed' if has_passed else 'FAILED'} in {seconds:.0f} s")
    sys.exit(not all(has_passed for has_passed, _ in verdicts.values()))


if __name__ == "__main__":
    main()
