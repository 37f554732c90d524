"""`write_nir`, for a network or for PyTorch layers. Only the layers need PyTorch."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.nir.steps import SNNTORCH_STEP
from tickwise.nir.writing import network_draft


def write_nir(
    network: Any,
    path: str | os.PathLike[str],
    *,
    input_shape: Sequence[int] | None = None,
    step: float = SNNTORCH_STEP,
) -> None:
    """Write a network or a stack of layers as a `.nir` file. It needs the `nir` extra.

    The time step and the reset rule go into the metadata, where only `read_nir` finds them. A projection
    becomes one dense matrix for each of its delays, in which repeated edges are added up. Decays pass through
    τ, so they can come back an ulp of float64 away, and `leaky_readout` comes back with its gain in its
    weights.

    Args:
        network: A `Network` or a `torch.nn.Sequential`, of the parts that `docs/reference/export.md` lists.
        path: The file.
        input_shape: That of a `Sequential`'s input in one tick of one trial. A first `Linear` needs none.
        step: One tick in the unit of the file's time constants. The default, 1e-4, is what snnTorch assumes;
            a `leaky` with `beta=1` is then a `LIF` too slow to leak, since snnTorch gives an `IF` a leak.
            `dt_ms / 1000` gives seconds, and 1 gives `IF` nodes with `r = 1`, for Norse and Sinabs.

    Warns:
        UserWarning: For what other tools will miss: a reset rule, a readout of a state or over time, dtypes,
            constraints and recordings.
    """
    if isinstance(network, Network):
        if input_shape is not None:
            raise InputError("a Network knows its inputs; leave out input_shape")
        draft = network_draft(network, step)
    elif hasattr(network, "named_modules"):
        from tickwise.nn.nir_export import sequential_draft

        draft = sequential_draft(network, input_shape, step)
    else:
        raise InputError(f"write_nir takes a Network or a torch.nn.Sequential; it got {network!r:.60}")
    draft.save(path)
    for note in draft.notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
