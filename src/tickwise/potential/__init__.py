"""Deep Potentials: DeePMD-kit's tabulated operator, and an ASE calculator for its model files."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickwise.potential.table.operator import (
    tabulate_fusion_se_a,
    tabulate_fusion_se_a_grad,
    tabulate_fusion_se_a_grad_grad,
    tabulate_fusion_se_a_hvp,
    tabulate_fusion_se_atten,
    tabulate_fusion_se_atten_grad,
    tabulate_fusion_se_atten_grad_grad,
    tabulate_fusion_se_atten_hvp,
)

if TYPE_CHECKING:
    from tickwise.potential.calculator import DeepPotential
    from tickwise.potential.deviation import ModelDeviation, model_deviation

__all__ = [
    "EXAMPLE_MODEL",
    "DeepPotential",
    "ModelDeviation",
    "model_deviation",
    "tabulate_fusion_se_a",
    "tabulate_fusion_se_a_grad",
    "tabulate_fusion_se_a_grad_grad",
    "tabulate_fusion_se_a_hvp",
    "tabulate_fusion_se_atten",
    "tabulate_fusion_se_atten_grad",
    "tabulate_fusion_se_atten_grad_grad",
    "tabulate_fusion_se_atten_hvp",
]

EXAMPLE_MODEL = Path(__file__).with_name("copper.dp")
"""The path of a tiny model of crystalline copper, for trying things out and not for science.

`examples/train_copper.py` trained it on ASE's EMT calculator.
"""


_NEEDING_EXTRA = {
    "DeepPotential": "calculator",
    "ModelDeviation": "deviation",
    "model_deviation": "deviation",
}


def __getattr__(name: str) -> Any:
    """Import the calculator on first use, since the operator works without ASE."""
    if name not in _NEEDING_EXTRA:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not all(map(find_spec, ("ase", "yaml", "google", "google.protobuf"))):
        raise ModuleNotFoundError(
            f'{name} needs ASE, PyYAML and protobuf; run `pip install ".[potential]"` in the Tickwise '
            "checkout",
            name="ase",
        )
    return getattr(import_module(f"{__name__}.{_NEEDING_EXTRA[name]}"), name)
