"""Initialisers, which draw weights, delays and parameters, and rules, which pick a projection's pairs.

What they draw depends only on the network's `seed` and on the name of the projection or population, and is
the same on every machine. The random streams are `NAME/pairs`, `NAME/weights`, `NAME/delays` and
`NAME/parameters/PARAMETER`. Weights are drawn in float32, and parameters in float64.
"""

from tickwise.network.initialisers import FanIn, LogNormal, Normal, Uniform
from tickwise.network.rules import InDegree, OneToOne, OutDegree, Pairs, Probability

__all__ = [
    "FanIn",
    "InDegree",
    "LogNormal",
    "Normal",
    "OneToOne",
    "OutDegree",
    "Pairs",
    "Probability",
    "Uniform",
]
