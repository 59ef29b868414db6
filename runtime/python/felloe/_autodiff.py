"""Gradient tapes and custom gradients."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from felloe import _flow
from felloe._core import Tensor, tensor
from felloe._flow import flatten, leaves_like, unflatten

Backward = Callable[[list[Tensor]], list[Tensor | None]]


class _ThreadState(threading.local):
    # The tapes that will hear of this thread's ops.
    tapes: tuple[weakref.ref[GradientTape], ...] = ()
    # What has been watched since the trace that is being made began.
    watched: list[Tensor] | None = None
    # Inside a function with a custom gradient, the watched tensors that it has handed to other libraries.
    exported: list[Tensor] | None = None


this_thread = _ThreadState()


@contextlib.contextmanager
def noting_watches() -> Iterator[list[Tensor]]:
    outer, this_thread.watched = this_thread.watched, []
    try:
        yield this_thread.watched
    finally:
        this_thread.watched = outer


def check_export(watched: Tensor) -> None:
    """Refuse to hand a watched tensor to another library, unless a custom gradient will cover it."""
    if this_thread.exported is None:
        raise TypeError(
            "a gradient tape is watching this tensor, and NumPy or another library would cut its gradient; "
            "use felloe's functions or custom_gradient, or cut it on purpose with stop_gradient or .numpy()"
        )
    this_thread.exported.append(watched)


def _tensors(leaves: list[Any], role: str) -> list[Tensor]:
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise TypeError(f"{role} must be a Tensor, not {type(leaf).__name__}")
    return leaves


def _gradient_for(value: Any, like: Tensor) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else tensor(value, like.dtype, like.device)


class GradientTape:
    """Records this thread's ops on watched tensors inside its `with` block. Tapes may nest."""

    def __init__(self, persistent: bool = False) -> None:
        self._tape = _flow.Tape(persistent)

    def __enter__(self) -> GradientTape:
        self._tape.begin()
        this_thread.tapes += (weakref.ref(self),)
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.end()
        this_thread.tapes = tuple([tape for tape in this_thread.tapes if tape() not in (self, None)])

    @functools.cached_property
    def _custom_gradients(self) -> weakref.WeakKeyDictionary[Backward, Backward]:
        return weakref.WeakKeyDictionary()

    @property
    def op_count(self) -> int:
        """The recorded ops from which a gradient could still be asked."""
        return self._tape.op_count()

    def watch(self, tensors: Any) -> None:
        """Watches a tensor, or those in nested lists, tuples and dictionaries. Only floating ones count."""
        leaves = _tensors(flatten(tensors)[0], "what a tape watches")
        for each in leaves:
            self._tape.watch(each)
        if this_thread.watched is not None:
            this_thread.watched += leaves

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of the sum of `target`, nested like `sources`, with None for an unconnected source.

        `output_gradients`, nested like `target`, weighs its elements.
        """
        targets, target_structure = flatten(target)
        _tensors(targets, "a target")
        leaves, structure = flatten(sources)
        seeds: list[Tensor | None] = [None] * len(targets)
        if isinstance(target, Tensor):
            seeds = [_gradient_for(output_gradients, target)]
        elif output_gradients is not None:
            given = leaves_like(target_structure, output_gradients)
            if len(given) != len(targets):
                raise ValueError(f"there are {len(targets)} targets, but {len(given)} output gradients")
            seeds = list(map(_gradient_for, given, targets))
        return unflatten(structure, self._tape.gradient(targets, seeds, _tensors(leaves, "a source")))


def _owned_by_tapes(backward: Backward) -> Backward:
    """A stand-in for the runtime to hold. Until it lets go, the recording tapes keep `backward` alive.

    The garbage collector cannot see the runtime's references, so it would never free a cycle through one.
    """
    tapes = [tape for reference in this_thread.tapes if (tape := reference())]
    if not tapes:
        return backward
    proxy: Backward = weakref.proxy(backward)
    stand_in = functools.partial(proxy)
    for tape in tapes:
        tape._custom_gradients[stand_in] = backward
    return stand_in


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorates a function that returns `(result, gradient)`.

    `gradient` gets a gradient for each tensor of the result, and returns a gradient, or None, for each
    tensor among the arguments. Asking for the gradient of a tensor that the function gets in another way is
    an error. The function may hand its tensors to NumPy.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        exported: list[Tensor] = []
        outer, this_thread.exported = this_thread.exported, exported
        try:
            result, gradient = function(*args, **kwargs)
        finally:
            this_thread.exported = outer
        inputs = [leaf for leaf in flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
        outputs, structure = flatten(result)
        count = len(outputs)

        def backward(incoming: list[Tensor]) -> list[Tensor | None]:
            leaves = flatten(gradient(*incoming[:count]))[0]
            _tensors([leaf for leaf in leaves if leaf is not None], "a custom gradient")
            return leaves

        # The exported tensors count as results, so that the tape checks where they came from.
        values = _tensors(outputs, "a result") + exported
        return unflatten(structure, _flow.attach_gradient(inputs, values, _owned_by_tapes(backward))[:count])

    return wrapper
