"""Loops whose count is decided when they run, inside a trace or outside."""

from collections.abc import Callable
from typing import Any

from felloe import _flow
from felloe._core import Tensor, tensor
from felloe._flow import flatten, leaves_like, unflatten
from felloe.errors import InvalidArgumentError


def _run_while(
    cond: Callable[[list[Tensor]], Tensor],
    body: Callable[[list[Tensor]], list[Tensor]],
    variables: list[Tensor],
) -> list[Tensor]:
    """Outside a trace a loop is Python's own, held to the same rules."""
    while True:
        condition = cond(variables)
        if condition.dtype != "bool" or condition.ndim != 0:
            raise InvalidArgumentError(
                f"while: the condition must be a scalar bool, not {condition.dtype} {condition.shape}"
            )
        if not condition:
            return variables
        previous, variables = variables, body(variables)
        for index, (old, new) in enumerate(zip(previous, variables, strict=True)):
            if (new.dtype, new.shape, new.device) != (old.dtype, old.shape, old.device):
                raise InvalidArgumentError(
                    f"while: body output {index} is {new.dtype} {new.shape} on {new.device}, "
                    f"but its loop variable is {old.dtype} {old.shape} on {old.device}"
                )


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, name: str | None = None
) -> Any:
    """Sets `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds. In a trace, it becomes one op."""
    leaves, structure = flatten(loop_vars)
    if not leaves:
        raise InvalidArgumentError("while: a loop needs at least one input")
    device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None)
    is_spread = isinstance(loop_vars, (list, tuple))

    def as_tensor(leaf: Any) -> Tensor:
        return leaf if isinstance(leaf, Tensor) else tensor(leaf, device=device)

    def call(f: Callable[..., Any], variables: list[Tensor]) -> Any:
        tree = unflatten(structure, variables)
        return f(*tree) if is_spread else f(tree)

    def flat_cond(variables: list[Tensor]) -> Tensor:
        return as_tensor(call(cond, variables))

    def flat_body(variables: list[Tensor]) -> list[Tensor]:
        result = call(body, variables)
        if is_spread and len(loop_vars) == 1 and not isinstance(result, (list, tuple)):
            result = [result]
        outputs = leaves_like(structure, result)
        if len(outputs) != len(variables):
            raise InvalidArgumentError(
                f"while: the body returned {len(outputs)} values for {len(variables)} loop variables"
            )
        for index, output in enumerate(outputs):
            if output is None:
                raise InvalidArgumentError(f"while: body output {index} is not set")
        return list(map(as_tensor, outputs))

    initial = list(map(as_tensor, leaves))
    if _flow.is_tracing():
        return unflatten(structure, _flow.trace_while(flat_cond, flat_body, initial, name))
    return unflatten(structure, _run_while(flat_cond, flat_body, initial))
