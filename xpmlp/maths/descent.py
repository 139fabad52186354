"""One update of all a network's parameters: clipping, an optimizer's rule, and the average."""

from typing import Any

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.exactness import exact_products
from xpmlp.maths.contracts import fitted, lent, refuse
from xpmlp.maths.layers.base import Parameter
from xpmlp.maths.optimizers import Optimizer, OptimizerState, correction


def descend(
    optimizer: Optimizer,
    parameters: tuple[Parameter, ...],
    values: Arrays,
    gradients: Arrays,
    state: OptimizerState,
    rate: Array = None,
    *,
    xp: Namespace,
) -> tuple[Arrays, OptimizerState]:
    """The values and the state after one update. `rate` is a schedule's factor on the step."""
    trained = {p.name: p for p in parameters if not p.frozen}
    if optimizer.clip_norm is not None and trained:
        gradients = _clipped({name: gradients[name] for name in trained}, optimizer.clip_norm, xp)
    new, slots, count = dict(values), {k: dict(x) for k, x in state.slots.items()}, state.t + 1
    t = xp.astype(count, values[parameters[0].name].dtype)
    for name, p in trained.items():
        own_t = xp.astype(count - state.skipped[name], t.dtype) if name in state.skipped else t
        given = values[name], gradients[name], {slot: x[name] for slot, x in slots.items()}, own_t
        p = p if rate is None else p._replace(rate=p.rate * rate)
        new[name], moved = _update(optimizer, given, p, xp)
        for slot, array in moved.items():
            slots[slot][name] = array
    skipped = {name: n if name in trained else n + 1 for name, n in state.skipped.items()}
    averages = state.averages
    if optimizer.ema is not None and averages is not None:
        # With Adam's correction, so the average of one step is that step, and not nearly zero.
        share = (1 - optimizer.ema) / correction(optimizer.ema, t, xp)
        averages = {name: old + share * (new[name] - old) for name, old in averages.items()}
    return new, OptimizerState(state.kind, count, slots, skipped, averages)


def _update(
    optimizer: Optimizer, given: tuple[Any, ...], parameter: Parameter, xp: Namespace
) -> tuple[Array, Arrays]:
    """`optimizer.update` of a w, its dw, its slots and t, held to the contract."""
    w, _, slots, _ = given
    is_scaled = type(parameter.rate) is not float or parameter.rate != 1
    told: Any = _Watched(parameter) if is_scaled else parameter
    own_w, dw, own_slots, t = lent(optimizer, xp, *given)
    with exact_products():
        new, moved = optimizer.update(own_w, dw, own_slots, t, told, xp=xp)
    if moved.keys() != slots.keys():
        refuse(optimizer, f"update returned the slots {[*moved]}. Return {[*slots]}")
    new = fitted(optimizer, f"update gave {parameter.name}", new, w, xp)
    if is_scaled and not told.has_shown_rate:
        new = w + parameter.rate * (new - w)
    what = f"update gave {parameter.name} the slot"
    return new, {k: fitted(optimizer, f"{what} {k!r}", moved[k], x, xp) for k, x in slots.items()}


class _Watched:
    """Stands in for a `Parameter`, and notices whether its rate is read."""

    has_shown_rate = False

    def __init__(self, parameter: Parameter) -> None:
        self._parameter = parameter

    def __getattr__(self, name: str) -> Any:
        self.has_shown_rate |= name == "rate" or name not in Parameter._fields
        return getattr(self._parameter, name)


def _clipped(gradients: Arrays, limit: float, xp: Namespace) -> Arrays:
    norm = xp.sqrt(sum(xp.sum(dw * dw) for dw in gradients.values()))
    return {name: dw * (limit / xp.maximum(norm, limit)) for name, dw in gradients.items()}
