"""Tables in place of a model's embedding nets, and how far they stray from those nets."""

import itertools
import math

import numpy as np

from tickwise.errors import InputError
from tickwise.potential.environment import switch_at
from tickwise.potential.model.definition import Embedding, EmbeddingTable, PotentialModel
from tickwise.potential.model.nets import Net
from tickwise.potential.table.quintics import checked_table
from tickwise.potential.table.reference import lookup
from tickwise.runtime.resources import require_memory

# In value and in slope. Tables of most smooth nets are a thousand times better at the default stride.
DEFAULT_MAX_ERROR = 1e-5
DEFAULT_STRIDE = 0.01
MAX_REFINED_BYTES = 2**26

_MIN_STRIDE = 1e-4
# An error this small that grows as the stride shrinks is rounding, which no finer table cures.
_ROUNDING_BELOW = 1e-9
# As in `dp compress`: a coarser table goes on to several times the range of the training data.
_COARSENING = 10
_EXTRAPOLATION = 5
# Where in a row the error of a quintic Hermite interpolant peaks: in slope, in value, and in slope again.
_PROBES = (0.276, 0.5, 0.724)
_DENSE_PROBES = np.arange(1, 40) / 40
_BYTES_PER_ENTRY_WHILE_BUILDING = 400
_BEYOND_ANY_MEMORY = 1e12


def stored_tables(
    model: PotentialModel, stride: float, min_distance: float | None, max_error: float | None
) -> dict[Embedding, EmbeddingTable]:
    """Return the tables of a compressed graph. No option can change them."""
    by_block = itertools.chain(*zip(*model.embeddings, strict=True))
    tables: dict[Embedding, EmbeddingTable] = {t: t for t in by_block if isinstance(t, EmbeddingTable)}
    options = {"stride": stride != DEFAULT_STRIDE, "min_distance": min_distance, "max_table_error": max_error}
    for name, is_given in options.items():
        if tables and is_given:
            raise InputError(
                f"{name} is given, but the graph is compressed and its nets are gone; leave {name} out, or "
                "use the uncompressed graph"
            )
    return tables


def build_tables(
    model: PotentialModel, stride: float, min_distance: float, max_error: float | None
) -> dict[Embedding, EmbeddingTable]:
    """Tabulate each net over the range that DeePMD-kit gives it.

    A net is left out if no table comes within the default bound. To miss a given `max_error` is an error.
    """
    users: dict[Embedding, list[tuple[int, int]]] = {}
    for block, slots in enumerate(model.blocks):
        for centre, nets in enumerate(model.embeddings):
            if net := nets[block]:
                users.setdefault(net, []).extend((centre, slot) for slot in slots)
    largest = switch_at(model.switch, min_distance)[0] / min_distance
    bound, tables = max_error or DEFAULT_MAX_ERROR, dict[Embedding, EmbeddingTable]()
    for net, places in users.items():
        if isinstance(net, EmbeddingTable):
            continue
        # Only column 0 reaches the net, but the other backends take their range from all four.
        used = (*np.transpose(places), slice(1 if model.is_graph else 4))
        mean, spread = model.mean[used], model.spread[used]
        lower = math.floor(np.clip((-mean / spread).min(), -_BEYOND_ANY_MEMORY, 0))
        upper = math.ceil(np.clip(((largest - mean) / spread).max(), 1, _BEYOND_ANY_MEMORY))
        table = _refined(net, lower, upper, stride, bound)
        if _error(table) <= bound:
            tables[net] = table
        elif max_error is not None:
            raise InputError(
                f"max_table_error is {max_error:g}, but the best table, of stride {table.stride:g}, misses "
                f"its net by {_error(table):.1e}{', as relu has a kink' * net.has_kinks}; allow a larger "
                "error, or do not compress"
            )
    return tables


def _error(table: EmbeddingTable) -> float:
    return float(np.nan_to_num(np.max(np.array([table.value_error, table.slope_error])), nan=math.inf))


def _refined(net: Net, lower: int, upper: int, stride: float, bound: float) -> EmbeddingTable:
    """Halve the stride until the table is within the bound. If none is, return the best."""
    best = table = _tabulate(net, lower, upper, stride, bound)
    # No quintic follows a kink, however narrow its row.
    while _error(table) > bound and not net.has_kinks:
        is_rounding = _error(best) < min(_error(table), _ROUNDING_BELOW)
        if is_rounding or table.stride / 2 < _MIN_STRIDE or 2 * table.table.nbytes > MAX_REFINED_BYTES:
            break
        table = _tabulate(net, lower, upper, table.stride / 2, bound)
        best = min(best, table, key=_error)
    return best


def _tabulate(net: Net, lower: int, upper: int, stride: float, bound: float) -> EmbeddingTable:
    end, coarse_stride = _EXTRAPOLATION * upper, _COARSENING * stride
    n_fine, n_coarse = round((upper - lower) / stride), math.ceil((end - upper) / coarse_stride - 1e-6)
    require_memory(
        (n_fine + n_coarse) * net.n_outputs * _BYTES_PER_ENTRY_WHILE_BUILDING,
        f"a table of {n_fine + n_coarse:,} rows",
        "use a larger stride or min_distance, or no compression",
    )
    knots = np.concatenate(
        [np.arange(n_fine) * stride + lower, np.arange(n_coarse + 1) * coarse_stride + upper]
    )
    table = _quintics(np.diff(knots)[:, None], *net.with_derivatives(knots, 2)).reshape(len(knots) - 1, -1)
    info = np.array([lower, upper, end, stride, coarse_stride, -1], np.float64)
    checked = checked_table(table, info, net.n_outputs)

    def errors_at(share: float) -> list[float]:
        x = knots[:-1] + share * np.diff(np.minimum(knots, end))
        pairs = zip(lookup(checked, x), net.with_derivatives(x, 1), strict=False)
        return [np.abs(tabulated - exact).max() for tabulated, exact in pairs]

    errors = [errors_at(share) for share in _PROBES]
    # The peaks lie only near the probes, so a close call takes a closer look.
    if bound / 10 < np.max(errors) <= bound:
        errors += [errors_at(share) for share in _DENSE_PROBES]
    return EmbeddingTable(table, info, *np.max(errors, axis=0).tolist())


def _quintics(step: np.ndarray, value: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return [row, channel, power] of the polynomials that match all three at both ends of each row."""
    square = step * step
    # What the Taylor polynomial from the row's start misses at its end.
    in_value = np.diff(value, axis=0) - slope[:-1] * step - 0.5 * curvature[:-1] * square
    in_slope = (np.diff(slope, axis=0) - curvature[:-1] * step) * step
    in_curvature = np.diff(curvature, axis=0) * square
    cubic = (10 * in_value - 4 * in_slope + 0.5 * in_curvature) / (square * step)
    quartic = (-15 * in_value + 7 * in_slope - in_curvature) / (square * square)
    quintic = (6 * in_value - 3 * in_slope + 0.5 * in_curvature) / (square * square * step)
    return np.stack([value[:-1], slope[:-1], 0.5 * curvature[:-1], cubic, quartic, quintic], axis=-1)


def check_table_options(stride: float, min_distance: float | None, max_error: float | None) -> None:
    # The fine rows span a whole number, and the operator needs them to fill it.
    if (
        not isinstance(stride, int | float)
        or not _MIN_STRIDE <= stride <= 1
        or abs(1 / stride - round(1 / stride)) > 1e-9
    ):
        raise InputError(f"stride is {stride!r}; give 1 divided by a whole number up to 10,000, such as 0.01")
    if min_distance is not None and not (
        isinstance(min_distance, int | float) and 0 < min_distance < math.inf
    ):
        raise InputError(f"min_distance is {min_distance!r}; give a positive distance in Å")
    if max_error is not None and not (isinstance(max_error, int | float) and max_error > 0):
        raise InputError(f"max_table_error is {max_error!r}; give a positive bound, such as 1e-8")
