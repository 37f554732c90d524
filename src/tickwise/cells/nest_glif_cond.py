"""NEST's `glif_cond`: the five levels of `glif_psc`, with alpha conductances.

Parameters have NEST's names, units and defaults. The state `v` is in mV above rest.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from tickwise.cells import nest_glif
from tickwise.cells import solved_channels as channels
from tickwise.cells.channels import weighted_sum
from tickwise.cells.model import CellModel, Dynamics, require_positive, require_receptors
from tickwise.cells.solver import integrated, with_solver
from tickwise.numerics import ops
from tickwise.numerics.ops import Value


def glif_cond_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    # The membrane moves first, so it sees the after-spike currents of the last free tick.
    free, drive_pa = s.refractory == 0, i.current + s.asc_sum

    def derivatives(y: Any) -> dict[str, Any]:
        return {"v": channels.membrane_slope(p, y, y.v, drive_pa, p.per_pf)} | channels.slopes(p, y)

    moved = integrated(s, derivatives, p.dt_ms)
    asc_sum = weighted_sum(abs(s.asc_sum) * 0.0, p.asc_mean, s.asc)
    membrane, spike = nest_glif.fire(p, s, free, moved.v, i.current + asc_sum)
    held = {"asc_sum": ops.where(free, asc_sum, s.asc_sum)}
    return channels.fed(p, moved, i.ports) | membrane | held, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "g_m")
    require_receptors(p, "tau_syn", others=["E_rev"])
    constants, initial, flags = nest_glif.membrane(SimpleNamespace(**vars(p), g=p.g_m), dt_ms)
    constants |= channels.beta(p.tau_syn, p.tau_syn)
    constants |= {"reversal": [mv - p.E_L for mv in p.E_rev], "per_pf": 1 / p.C_m, "leak_ns": p.g_m}
    initial |= channels.at_rest(constants) | {"asc_sum": np.zeros(p.n_cells)}
    dynamics = Dynamics(glif_cond_step, constants, initial, flags, n_ports=len(p.tau_syn), rest_mv=p.E_L)
    return with_solver(dynamics, p.n_cells, dt_ms)


_DEFAULTS = {"g_m" if name == "g" else name: value for name, value in nest_glif.DEFAULTS.items()}

glif_cond = CellModel("glif_cond", _DEFAULTS | {"tau_syn": (0.2, 2.0), "E_rev": (0.0, -85.0)}, _derive)
"""`glif_psc` with an alpha conductance for each entry of `tau_syn` and `E_rev`, and the leak `g_m`.

Weights are in nS. It needs the adaptive solver, and so has no gradient.
"""
