"""Ranks build their own copies of a run, so whatever they do not trade must be equal."""

from collections.abc import Mapping

from tickwise.errors import InputError
from tickwise.runtime.ranks import World


def require_agreement(ranks: World, facts: Mapping[str, object], remedy: str) -> None:
    """This is a collective, and all ranks raise the same error. It shows no fact that is a digest's bytes."""
    first, *others = ranks.allgather(dict(facts))
    for rank, other in enumerate(others, 1):
        for key in first | other:
            values = first.get(key), other.get(key)
            if values[0] == values[1]:
                continue
            difference = (
                f"differs between {ranks.name_of(0)} and {ranks.name_of(rank)}"
                if any(isinstance(value, bytes) for value in values)
                else f"is {values[0]} on rank 0 and {values[1]} on {ranks.name_of(rank)}"
            )
            raise InputError(f"the ranks share one run, but the {key} {difference}; {remedy}")
