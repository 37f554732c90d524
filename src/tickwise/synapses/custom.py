"""The door through which a function becomes a synapse model. The built-in models use it too."""

import keyword
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from tickwise.errors import InputError
from tickwise.synapses.model import EFFICACY, POST, PRE, SENT, TRANSMITTER, WEIGHT, Rule, SynapseModel

_RESERVED = (WEIGHT, EFFICACY, SENT, TRANSMITTER, "dt_ms", "tick", "weight", "delay", "receptor_type")


def synapse_model(
    *,
    parameters: Mapping[str, float] | None = None,
    state: Mapping[str, float] | None = None,
    pre_traces: Mapping[str, str] | None = None,
    post_traces: Mapping[str, str] | None = None,
    every_tick: bool = False,
    weight_sign: str | int | None = None,
    check: Callable[[Any], None] | None = None,
) -> Callable[[Rule], SynapseModel]:
    """Turn `rule(p, s, event) -> the state that changes` into a model that the engines run on every edge.

    `p` holds the parameters and `dt_ms`. `s` has the weight `w`, the state and, at a spike, the traces
    without that spike. Python may branch on `event.pre`, `event.post` and `event.tick`, and on nothing else.
    At a spike, `event.elapsed_ms` is the time since the source's last one, or since 0, and `event.first` says
    whether it has had none. In a tick, `event.released` counts the spikes that arrive from the
    `volume_transmitter`, which the model then takes as a parameter.

    A presynaptic spike sends the new weight, times `"efficacy"` if that is returned too.
    `docs/how-to/own-synapse.md` has an example.

    Args:
        parameters: The names, with their defaults.
        state: What an edge holds beside its weight, with the start values.
        pre_traces: Each trace, with the parameter that is its time constant. It gains 1 at each spike of the
            source.
        post_traces: The same for the target.
        every_tick: Whether the function is also called at the start of every tick. That touches every edge,
            and is far slower.
        weight_sign: 1, -1, or a parameter whose sign all start weights must have.
        check: A function of the parameters, as arrays, that raises `InputError` for bad ones.
    """
    defaults, starts = _numbers("parameter", parameters), _numbers("state", state)
    traces = {PRE: dict(pre_traces or {}), POST: dict(post_traces or {})}
    names = [*defaults, *starts, *traces[PRE], *traces[POST]]
    for name in names:
        if (
            not (isinstance(name, str) and name.isidentifier())
            or keyword.iskeyword(name)
            or name in _RESERVED
        ):
            raise InputError(
                f"{name!r} cannot name a parameter, state or trace; use another Python identifier"
            )
        if names.count(name) > 1:
            raise InputError(f"{name!r} names two of a synapse's parameters, states and traces; rename one")
    for name, tau in (traces[PRE] | traces[POST]).items():
        if not isinstance(tau, str) or tau not in defaults:
            raise InputError(f"the trace {name!r} decays with {tau!r:.60}; give the name of a parameter")
    if shared := set(traces[PRE].values()) & set(traces[POST].values()):
        raise InputError(
            f"{min(shared)!r} is the time constant of both a pre and a post trace; give each one"
        )
    on_edges = [name for name in defaults if name not in (*traces[PRE].values(), *traces[POST].values())]
    if weight_sign not in (None, 1, -1, *on_edges):
        raise InputError(f"weight_sign is {weight_sign!r:.60}; give 1, -1 or the name of a parameter")

    def decorate(rule: Rule) -> SynapseModel:
        model = SynapseModel(
            rule.__name__, rule, defaults, starts, traces, bool(every_tick), weight_sign, check
        )
        # The tests check the built-in models, so that no import waits for that.
        if not (rule.__module__ or "").startswith("tickwise.synapses."):
            require_traceable(model)
        return model

    return decorate


def require_traceable(model: SynapseModel) -> None:
    """The reference engine runs the function on arrays, and would accept what no other engine can."""
    for event in model.events:
        if model.program(event).signature != model.program(event).signature:
            raise InputError(
                f"the synapse model {model.name} computes something else on each call; it may use no "
                "random numbers, and change nothing outside itself"
            )


def _numbers(kind: str, given: Mapping[str, Any] | None) -> dict[str, float]:
    for name, value in (given or {}).items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"the {kind} {name!r} is {value!r:.60}; give a finite number")
    return {name: float(value) for name, value in (given or {}).items()}
