"""Tickwise inside PyTorch. No other part of the package imports PyTorch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickwise.nn.boundary import PrecisionBoundary as PrecisionBoundary
    from tickwise.nn.builder import dense as dense
    from tickwise.nn.builder import sequential as sequential
    from tickwise.nn.builder import stage as stage
    from tickwise.nn.delays import DelayLayer as DelayLayer
    from tickwise.nn.encodings import QuantizedTensor as QuantizedTensor
    from tickwise.nn.encodings import repack as repack
    from tickwise.nn.encodings import requantize as requantize
    from tickwise.nn.layer.module import CellLayer as CellLayer
    from tickwise.nn.layer.module import CellState as CellState
    from tickwise.nn.loss import TorchLoss as TorchLoss
    from tickwise.nn.network_module import NetworkModule as NetworkModule
    from tickwise.nn.overflow import allow_overflow as allow_overflow
    from tickwise.nn.sparse.module import SparseProjection as SparseProjection
    from tickwise.nn.stablehlo.export import to_stablehlo as to_stablehlo
    from tickwise.nn.tabulate import tabulate_fusion_se_a as tabulate_fusion_se_a
    from tickwise.nn.tabulate import tabulate_fusion_se_atten as tabulate_fusion_se_atten

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'tickwise.nn needs PyTorch; run `pip install ".[torch]"` in the Tickwise checkout', name="torch"
    )

# Each public name, and the module from which it is imported on first use.
_HOMES: dict[str, str] = {
    "CellLayer": "layer.module",
    "CellState": "layer.module",
    "DelayLayer": "delays",
    "NetworkModule": "network_module",
    "PrecisionBoundary": "boundary",
    "QuantizedTensor": "encodings",
    "SparseProjection": "sparse.module",
    "TorchLoss": "loss",
    "allow_overflow": "overflow",
    "dense": "builder",
    "repack": "encodings",
    "requantize": "encodings",
    "sequential": "builder",
    "stage": "builder",
    "tabulate_fusion_se_a": "tabulate",
    "tabulate_fusion_se_atten": "tabulate",
    "to_stablehlo": "stablehlo.export",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tickwise.nn' has no attribute {name!r}")
    return getattr(import_module(f"tickwise.nn.{_HOMES[name]}"), name)
