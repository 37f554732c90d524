"""Changes of a tensor's encoding: `repack` keeps every value, and `requantize` may round."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import gguf
import numpy as np
import torch

from tickwise.errors import InputError
from tickwise.nn.casts import cast, dtype_name, torch_dtype
from tickwise.nn.tensors import to_array
from tickwise.numerics.dtypes import COMPUTE_DTYPES

_BLOCK_VALUES = 32
_SCALE_BYTES = 2
_BLOCK_BYTES = {"Q8_0": 34, "Q4_0": 18}
# A block's scale is its largest magnitude over this, stored as a float16.
_LARGEST_CODE = {"Q8_0": 127, "Q4_0": 8}
_FLOAT16_MAX = 65504
# Below this, the reciprocal of a scale overflows float32. The stored scale is zero long before.
_SMALLEST_BLOCK = 2.0**-120

# The encodings that hold every value of another. A Q8_0 value needs 11 + 7 bits of significand.
_HOLDS_ALL_OF = {
    "float64": ("float32", "float16", "bfloat16", "Q8_0", "Q4_0"),
    "float32": ("float16", "bfloat16", "Q8_0", "Q4_0"),
    "Q8_0": ("Q4_0",),
}


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """Values in GGUF's blocks of 32 along the last axis, on the CPU. It is for storage: no layer takes it.

    Args:
        encoding: `"Q8_0"` or `"Q4_0"`.
        data: The uint8 bytes that a GGUF file would hold.
        padding: The zeros that fill each row's last block, and are no part of the values.
    """

    encoding: str
    data: torch.Tensor = field(repr=False)
    padding: int = 0

    def __post_init__(self) -> None:
        if self.encoding not in _BLOCK_BYTES:
            raise InputError(f"a QuantizedTensor has encoding {self.encoding!r}; it must be Q8_0 or Q4_0")
        data, block_bytes = self.data, _BLOCK_BYTES[self.encoding]
        is_bytes = isinstance(data, torch.Tensor) and data.dtype == torch.uint8
        if not is_bytes or not data.ndim or data.shape[-1] % block_bytes:
            raise InputError(
                f"{self.encoding} data must be a uint8 tensor whose last axis is a multiple of {block_bytes}"
            )
        most = _BLOCK_VALUES - 1 if data.shape[-1] else 0
        if not isinstance(self.padding, Integral) or not 0 <= self.padding <= most:
            raise InputError(f"padding is {self.padding!r:.60}; it must be a whole number from 0 to {most}")

    @property
    def shape(self) -> torch.Size:
        """The shape of the values."""
        *rows, n_bytes = self.data.shape
        return torch.Size([*rows, n_bytes // _BLOCK_BYTES[self.encoding] * _BLOCK_VALUES - self.padding])


Encoded = torch.Tensor | QuantizedTensor


def repack(tensor: Encoded, encoding: Any) -> Encoded:
    """Store the same values in another encoding. A direction that could change a value is refused.

    float64 holds every encoding, float32 holds all narrower ones, and Q8_0 holds Q4_0. For the same encoding
    it returns the same object, and otherwise it passes no gradient.
    """
    source, target = _encoding_of(tensor), _encoding(encoding)
    if source != target and source not in _HOLDS_ALL_OF.get(target, ()):
        raise InputError(
            f"repack never changes a value, and {target} cannot hold every {source} value; "
            f"use requantize(tensor, {target!r}) to round"
        )
    return requantize(tensor, target)


def requantize(tensor: Encoded, encoding: Any) -> Encoded:
    """Round to float64, float32, float16, bfloat16, Q8_0 or Q4_0. The last two give a `QuantizedTensor`.

    A finite value that would overflow is refused, and for blocks so are NaN and infinity. For the same
    encoding it returns the same object, and otherwise it passes no gradient.

    - Q8_0 takes 34 bytes for 32 values, up to a magnitude of 8,319,008. Its error is 1/254 of the block's
      largest magnitude, beside the rounding of the float16 scale.
    - Q4_0 takes 18 bytes, up to 524,032. Its error is 1/8, and the same.

    Examples:
        ```python
        import torch

        from tickwise.nn import repack, requantize

        packed = requantize(torch.randn(16, 784), "Q4_0")
        assert packed.shape == (16, 784) and packed.padding == 16 and packed.data.shape == (16, 25 * 18)
        assert torch.equal(repack(repack(packed, "Q8_0"), "float32"), repack(packed, "float32"))
        ```
    """
    source, target = _encoding_of(tensor), _encoding(encoding)
    if source == target:
        return tensor
    if isinstance(tensor, QuantizedTensor):
        if target == "Q8_0":
            return _widened_codes(tensor)
        tensor = _decoded(tensor)
    if target in _BLOCK_BYTES:
        return _quantized(tensor.detach(), target)
    rounded = cast(tensor.detach(), torch_dtype(target))
    _require(rounded.isfinite() | ~tensor.isfinite(), tensor, target, torch.finfo(rounded.dtype).max)
    return rounded


def _quantized(values: torch.Tensor, encoding: str) -> QuantizedTensor:
    if not values.ndim:
        raise InputError(f"the tensor is a single number; {encoding} needs an axis, so reshape it")
    singles, largest = values.cpu().float(), _FLOAT16_MAX * _LARGEST_CODE[encoding]
    _require(singles.abs() <= largest, values, encoding, largest)
    # Zeros change no block's scale.
    padding = -values.shape[-1] % _BLOCK_VALUES
    blocks = to_array(torch.nn.functional.pad(singles, (0, padding))).reshape(-1, _BLOCK_VALUES)
    blocks = np.where(np.abs(blocks).max(axis=1, keepdims=True) < _SMALLEST_BLOCK, 0, blocks)
    data = gguf.quantize(blocks, gguf.GGMLQuantizationType[encoding])
    return QuantizedTensor(encoding, _joined(data, values.shape), padding)


def _decoded(tensor: QuantizedTensor) -> torch.Tensor:
    blocks = _blocks(tensor)
    if not len(blocks):
        return torch.zeros(tensor.shape, dtype=torch.float32)
    padded = _joined(gguf.dequantize(blocks, gguf.GGMLQuantizationType[tensor.encoding]), tensor.shape)
    return padded[..., : tensor.shape[-1]].contiguous()


def _widened_codes(tensor: QuantizedTensor) -> QuantizedTensor:
    """Q4_0 as Q8_0. Keeping the scales keeps the values, which choosing new scales would not."""
    scales, nibbles = np.hsplit(_blocks(tensor), [_SCALE_BYTES])
    codes = np.hstack([nibbles & 15, nibbles >> 4]).view(np.int8) - 8
    return QuantizedTensor(
        "Q8_0", _joined(np.hstack([scales, codes.view(np.uint8)]), tensor.shape), tensor.padding
    )


def _blocks(tensor: QuantizedTensor) -> np.ndarray:
    return to_array(tensor.data.contiguous()).reshape(-1, _BLOCK_BYTES[tensor.encoding])


def _joined(blocks: np.ndarray, shape: torch.Size) -> torch.Tensor:
    return torch.from_numpy(blocks).reshape(
        *shape[:-1], math.ceil(shape[-1] / _BLOCK_VALUES) * blocks.shape[1]
    )


def _require(fits: torch.Tensor, values: torch.Tensor, encoding: str, largest: float) -> None:
    if not fits.all():
        index = (~fits).nonzero()[0].tolist()
        raise InputError(
            f"the value at {index} is {values[tuple(index)].item()}, and {encoding} holds finite magnitudes "
            f"up to {largest:.7g}; scale the tensor, or use a wider encoding"
        )


def _encoding_of(tensor: Encoded) -> str:
    if isinstance(tensor, QuantizedTensor):
        return tensor.encoding
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"a {type(tensor).__name__} has no encoding; give a torch.Tensor or QuantizedTensor")
    return _encoding(tensor.dtype)


def _encoding(encoding: Any) -> str:
    known = {name.lower(): name for name in (*COMPUTE_DTYPES, *_BLOCK_BYTES)}
    name = np.dtype(encoding).name if isinstance(encoding, type) else dtype_name(encoding).lower()
    if name not in known:
        raise InputError(
            f"the encoding {encoding!r} is not supported; use one of {', '.join(known.values())}"
        )
    return known[name]
