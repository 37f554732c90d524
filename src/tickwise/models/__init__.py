"""Ready networks with their inputs. Build one, such as `microcircuit(scale=0.1)`, and call `simulate`.

A given size and `seed` draw the same network on every machine. `docs/reference/models.md` compares them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tickwise.models.brette_coba import coba
from tickwise.models.brette_cuba import cuba
from tickwise.models.gamma_ping import ping
from tickwise.models.morrison_balanced import plastic_balanced
from tickwise.models.potjans_microcircuit import microcircuit
from tickwise.models.v1_column import column

if TYPE_CHECKING:
    from tickwise.models.v1.builder import write_v1

__all__ = ["coba", "column", "cuba", "microcircuit", "ping", "plastic_balanced", "write_v1"]


def __getattr__(name: str) -> Any:
    # It loads HDF5 and the readers of configs, which no other model needs.
    if name != "write_v1":
        raise AttributeError(f"module 'tickwise.models' has no attribute {name!r}")
    return import_module("tickwise.models.v1.builder").write_v1
