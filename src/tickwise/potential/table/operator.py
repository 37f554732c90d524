"""DeePMD-kit's tabulated embedding operators on NumPy arrays, with its names and arguments.

Lu et al. 2022, "DP Compress", J. Chem. Theory Comput. 18, 5555.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.potential.table.cpu import CpuOperator
from tickwise.potential.table.cuda import CudaOperator
from tickwise.potential.table.operands import Operands, SlotArrays, TabulatedOperator, checked_operands
from tickwise.potential.table.reference import ReferenceOperator, check_sorted
from tickwise.runtime.cuda.device import DeviceArray, open_device
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.resources import thread_count

Gradients = tuple[np.ndarray, ...]


class Options(TypedDict, total=False):
    """What every function takes beside DeePMD-kit's arguments."""

    # Who owns the gradient of the tail's gates: "sentinel" (the default) or "copied".
    tail: str
    # Look for a real neighbour behind a sentinel, and refuse it.
    validate_sorted: bool
    # "cpu" (the default), "cuda" or "reference". Neither this nor `threads` changes a result.
    engine: str
    threads: int | None


def tabulate_fusion_se_a(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    last_layer_size: int,
    **options: Unpack[Options],
) -> np.ndarray:
    """Return `out[atom, m, l] = Σ_j g_l(em_x[atom, j]) · em[atom, j, m]`, with g read from the table.

    This is DeePMD-kit's operator, with its arguments, in float64 or float32. It needs no extra. Shapes are
    for n atoms, N slots and L channels. `out`, and `dy` and `dz_dy` of the gradients, are (n, 4, L).

    Args:
        table: (rows, 6L). `table[k, 6l + p]` multiplies u^p, where u is the distance from the start of row k.
            Outside the table, g goes on as its tangent.
        table_info: lower, upper, max, the stride below upper, the stride above it, and a sixth value that is
            ignored. The table's rows must fit it.
        em_x: (n, N) or (nN, 1).
        em: (n, N, 4).
        last_layer_size: L, up to 4,096.
        **options: Every function here takes them. `engine` is `"cpu"`, the default, `"cuda"` or
            `"reference"`, and `threads` is by default every core; neither changes a bit.
            `validate_sorted=True` refuses a real neighbour behind the padding. `tail` is `"sentinel"`, the
            default, or `"copied"`, as `docs/reference/potential.md` explains.

    Examples:
        ```python
        import numpy as np

        from tickwise.potential import tabulate_fusion_se_a

        # g(x) = x², in one channel and two rows. One real neighbour is followed by three padded slots.
        table, info = np.array([[0.0, 0, 1, 0, 0, 0], [1, 2, 1, 0, 0, 0]]), np.array([0, 1, 2, 1, 1, -1.0])
        em_x = np.array([[1.5, 0.5, 0.5, 0.5]])
        em = np.array([[[1.0, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]])
        assert tabulate_fusion_se_a(table, info, em_x, em, 1)[0, 0, 0] == 1.5**2 + 3 * 0.5**2
        ```
    """
    return tabulate_fusion_se_atten(table, table_info, em_x, em, None, last_layer_size, **options)


def tabulate_fusion_se_a_grad(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    dy: ArrayLike,
    out: ArrayLike,
    **options: Unpack[Options],
) -> Gradients:
    """Return `dy_dem_x` and `dy_dem`. Only the shape of `out` is used."""
    return tabulate_fusion_se_atten_grad(table, table_info, em_x, em, None, dy, out, **options)


def tabulate_fusion_se_a_grad_grad(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    dz_dy_dem_x: ArrayLike,
    dz_dy_dem: ArrayLike,
    out: ArrayLike,
    **options: Unpack[Options],
) -> np.ndarray:
    """Return `dz_dy`, the part of the second gradient that goes to `dy`."""
    return tabulate_fusion_se_atten_grad_grad(
        table, table_info, em_x, em, None, dz_dy_dem_x, dz_dy_dem, None, out, **options
    )


def tabulate_fusion_se_a_hvp(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    dz_dy_dem_x: ArrayLike,
    dz_dy_dem: ArrayLike,
    dy: ArrayLike,
    **options: Unpack[Options],
) -> Gradients:
    """Return the rest of the second gradient, for `em_x` and `em`, which DeePMD-kit lacks."""
    return tabulate_fusion_se_atten_hvp(
        table, table_info, em_x, em, None, dz_dy_dem_x, dz_dy_dem, None, dy, **options
    )


def tabulate_fusion_se_atten(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    two_embed: ArrayLike | None,
    last_layer_size: int,
    is_sorted: bool = True,
    **options: Unpack[Options],
) -> np.ndarray:
    """As `tabulate_fusion_se_a`, with g replaced by `g · two_embed + g`.

    Args:
        two_embed: (nN, L) or (n, N, L), or None for no gate.
        is_sorted: Whether an atom's padding comes last, so that it is read once. A finite difference in one
            padded slot moves where it begins, so check such gradients with False.
    """
    with _call(table, table_info, (em_x, em, two_embed), last_layer_size, is_sorted, **options) as (
        engine,
        operands,
    ):
        return engine.forward(operands)


def tabulate_fusion_se_atten_grad(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    two_embed: ArrayLike | None,
    dy: ArrayLike,
    out: ArrayLike,
    is_sorted: bool = True,
    **options: Unpack[Options],
) -> Gradients:
    """Return `dy_dem_x`, `dy_dem` and, if there is a gate, `dy_dtwo`. Only the shape of `out` is used."""
    inputs = (em_x, em, two_embed)
    with _call(table, table_info, inputs, _width("out", out), is_sorted, **options) as (engine, operands):
        return _shaped_like(inputs, engine.gradient(operands, operands.checked_dy(dy)))


def tabulate_fusion_se_atten_grad_grad(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    two_embed: ArrayLike | None,
    dz_dy_dem_x: ArrayLike,
    dz_dy_dem: ArrayLike,
    dz_dy_dtwo: ArrayLike | None,
    out: ArrayLike,
    is_sorted: bool = True,
    **options: Unpack[Options],
) -> np.ndarray:
    """Return `dz_dy`, the part of the second gradient that goes to `dy`."""
    inputs = (em_x, em, two_embed)
    with _call(table, table_info, inputs, _width("out", out), is_sorted, **options) as (engine, operands):
        return engine.tangent(operands, operands.checked_direction(dz_dy_dem_x, dz_dy_dem, dz_dy_dtwo))


def tabulate_fusion_se_atten_hvp(
    table: ArrayLike,
    table_info: ArrayLike,
    em_x: ArrayLike,
    em: ArrayLike,
    two_embed: ArrayLike | None,
    dz_dy_dem_x: ArrayLike,
    dz_dy_dem: ArrayLike,
    dz_dy_dtwo: ArrayLike | None,
    dy: ArrayLike,
    is_sorted: bool = True,
    **options: Unpack[Options],
) -> Gradients:
    """Return the rest of the second gradient, for `em_x`, `em` and the gate: a Hessian-vector product."""
    inputs = (em_x, em, two_embed)
    with _call(table, table_info, inputs, _width("dy", dy), is_sorted, **options) as (engine, operands):
        along = operands.checked_direction(dz_dy_dem_x, dz_dy_dem, dz_dy_dtwo)
        return _shaped_like(inputs, engine.curvature(operands, operands.checked_dy(dy), along))


@contextmanager
def _call(
    table: ArrayLike,
    table_info: ArrayLike,
    inputs: tuple[ArrayLike, ArrayLike, ArrayLike | None],
    n_channels: int,
    is_sorted: bool,
    tail: str = "sentinel",
    validate_sorted: bool = False,
    engine: str = "cpu",
    threads: int | None = None,
) -> Iterator[tuple[TabulatedOperator, Operands]]:
    with ieee_mode(), np.errstate(all="ignore"):
        operands = checked_operands(table, table_info, inputs, n_channels, is_sorted, tail)
        if validate_sorted and is_sorted:
            check_sorted(operands.inputs)
        yield _engine(engine, thread_count(threads)), operands


def _engine(name: str, n_threads: int) -> TabulatedOperator:
    if name == "cuda":
        device = open_device()
        return CudaOperator(device, device.empty, DeviceArray.read)
    if name not in ("cpu", "reference"):
        raise InputError(f"engine is {name!r}; use one of cpu, cuda, reference")
    return CpuOperator(n_threads) if name == "cpu" else ReferenceOperator()


def _width(name: str, array: ArrayLike) -> int:
    if np.ndim(array) != 3:
        raise InputError(f"{name} has shape {np.shape(array)}; it must be (atoms, 4, last_layer_size)")
    return np.shape(array)[2]


def _shaped_like(inputs: tuple[ArrayLike | None, ...], results: SlotArrays) -> Gradients:
    pairs = zip(inputs, results, strict=True)
    return tuple(
        result.reshape(np.shape(given)) for given, result in pairs if given is not None and result is not None
    )
