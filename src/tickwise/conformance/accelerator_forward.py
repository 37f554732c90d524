"""snnlab's accelerator check, under its names: is a forward pass on a device repeatable, and right?

The compiled engine stands for snnlab's graph engine, and the reference engine for its legacy one.
"""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from tickwise.conformance import processes
from tickwise.conformance.accelerator_fixture import forward_fields
from tickwise.conformance.policies import ComparisonPolicy
from tickwise.conformance.reports import ConformanceReport, compare_conformance_layers
from tickwise.engines.choice import engine_name
from tickwise.errors import InputError, TickwiseError

__all__ = ["ATOL", "RTOL", "ForwardAcceleratorResult", "main", "run_forward_accelerator_check"]

ATOL = 1e-6
"""The absolute tolerance of the accelerator check, 1e-6."""

RTOL = 1e-6
"""Its relative tolerance, 1e-6."""


@dataclass(frozen=True)
class ForwardAcceleratorResult:
    """What `run_forward_accelerator_check` returns, under snnlab's names. Both reports allow 1e-6.

    Attributes:
        snnlang_reproducibility: Two runs on the device.
        legacy_graph_parity: The reference engine, against the run on the device.
    """

    device: str
    snnlang_reproducibility: ConformanceReport
    legacy_graph_parity: ConformanceReport

    @property
    def passed(self) -> bool:
        return self.snnlang_reproducibility.passed and self.legacy_graph_parity.passed

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "passed": self.passed,
            "tolerances": {"atol": ATOL, "rtol": RTOL},
            "snnlang_reproducibility": self.snnlang_reproducibility.to_dict(),
            "legacy_graph_parity": self.legacy_graph_parity.to_dict(),
        }

    def require_passed(self) -> None:
        self.snnlang_reproducibility.require_passed()
        self.legacy_graph_parity.require_passed()


def run_forward_accelerator_check(device: str) -> ForwardAcceleratorResult:
    """Run snnlab's forward check, on a small PING network in float32, in three fresh processes.

    Args:
        device: `"cpu"`, `"cuda"` or `"mps"`. The last two have never run on their hardware. One that is
            unknown or unavailable is an `InputError`.
    """
    device = str(device)
    kind = _available_kind(device)
    on_device = partial(_on_tensors, kind) if kind == "mps" else partial(forward_fields, kind)
    runs = (on_device, on_device, partial(forward_fields, "reference"))
    first, second, legacy = ({"forward": processes.in_fresh_process(run)} for run in runs)
    policies = {"forward": dict.fromkeys(legacy["forward"], ComparisonPolicy("numeric", ATOL, RTOL))}
    compare = partial(compare_conformance_layers, policies=policies)
    return ForwardAcceleratorResult(
        device,
        compare("snnlang-same-accelerator-forward", first, second),
        compare("legacy-snnlang-same-accelerator-forward", legacy, first),
    )


def _available_kind(device: str) -> str:
    parsed = re.fullmatch(r"(cpu|cuda|mps)(?::([0-9]+))?", device)
    if not parsed:
        raise InputError(f"accelerator device expected cpu, cuda or mps, got {device!r}")
    kind = parsed[1]
    if parsed[2] not in (None, "0"):
        raise InputError(
            f"{device} is unavailable: only device 0 is used, which CUDA_VISIBLE_DEVICES chooses"
        )
    if kind == "cuda":
        try:
            engine_name(kind)
        except InputError as error:
            raise InputError(f"CUDA was requested but is unavailable: {error}") from None
    if kind == "mps":
        if find_spec("torch") is None:
            raise InputError(
                'MPS was requested but is unavailable: it needs PyTorch; run `pip install ".[torch]"` in the '
                "Tickwise checkout"
            )
        import torch

        if not torch.backends.mps.is_available():
            raise InputError("MPS was requested but is unavailable")
    return kind


def _on_tensors(device: str) -> dict[str, np.ndarray]:
    from tickwise.conformance.tensor_steps import stepping_on

    return forward_fields("reference", partial(stepping_on, device))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the check as a command: print its JSON, and exit with an error unless it passes."""
    parser = argparse.ArgumentParser(
        prog="python -m tickwise.conformance.accelerator_forward", description=__doc__
    )
    parser.add_argument("--device", required=True, help="cpu, cuda or mps")
    try:
        result = run_forward_accelerator_check(parser.parse_args(arguments).device)
        print(json.dumps(result.to_dict(), indent=2, sort_keys=True))
        result.require_passed()
    except TickwiseError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
