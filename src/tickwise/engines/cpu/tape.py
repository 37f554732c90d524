"""What a block of cells leaves in each tick for the backward pass: vectors, and truths as bits."""

from collections.abc import Mapping

import numpy as np

from tickwise.compiler.graph import Node
from tickwise.compiler.vector import Vector
from tickwise.numerics.dtypes import BOOL, at_least_float32

BITS = np.dtype(np.uint8)


def tape_dtype(nodes: Mapping[str, Node], lanes: int) -> np.dtype:
    """The record has no padding, since a tape streams through memory and its size is what counts."""
    return np.dtype(
        [
            (name, BITS, (lanes // 8,)) if _is_truth(node) else (name, at_least_float32(node.dtype), (lanes,))
            for name, node in nodes.items()
        ]
    )


def as_taped(node: Node, value: Vector) -> Vector:
    """LLVM stores a vector of truths with one bit to a lane."""
    return value != 0 if _is_truth(node) else value


def _is_truth(node: Node) -> bool:
    return node.op == "cast" and node.args[0].dtype == BOOL
