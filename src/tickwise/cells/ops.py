"""What your own cell function may use beside `+ - * /`, `abs`, comparisons and `& | ~`.

Each operation rounds to the compute dtype, in the order written, and gives the same bits on every machine.
There is no `**`, and comparisons give conditions, not numbers. Python's `if` may test flags, and `for` may
walk lists, but neither may depend on a value that differs between cells.
"""

from tickwise.cells.noise import normal, uniform
from tickwise.numerics.functions import cos, exp, expm1, log, sin, tanh
from tickwise.numerics.ops import cast, maximum, minimum, scale_gradient, spike, sqrt, stop_gradient, where

__all__ = [
    "cast",
    "cos",
    "exp",
    "expm1",
    "log",
    "maximum",
    "minimum",
    "normal",
    "scale_gradient",
    "sin",
    "spike",
    "sqrt",
    "stop_gradient",
    "tanh",
    "uniform",
    "where",
]
