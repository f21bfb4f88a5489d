"""A Python function as a method."""

from collections.abc import Callable, Sequence
from inspect import Parameter, getdoc, signature
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from . import _native
from ._calls import this_thread
from ._options import fill
from ._press import BasePress, press_class

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Function = Callable[..., "ArrayLike"]

_GATHERED = ("keys", "values", "queries", "attention", "mass")
_SIGNALS = (*_GATHERED, "tokens", "positions", "tokens_seen", "layer", "head")


class ScorerOptions(TypedDict, total=False):
    name: str
    window: int
    sinks: int
    recent: int
    skip_layers: Sequence[int]


# By name, so that a sweep can send them to its workers.
definitions: dict[str, tuple[Function, ScorerOptions]] = {}


@overload
def scorer(function: Function, /, **options: Unpack[ScorerOptions]) -> type[BasePress]: ...
@overload
def scorer(**options: Unpack[ScorerOptions]) -> Callable[[Function], type[BasePress]]: ...
def scorer(
    function: Function | None = None, /, **options: Unpack[ScorerOptions]
) -> type[BasePress] | Callable[[Function], type[BasePress]]:
    """Makes a press class of a function that scores one KV head's entries, and lets expressions name it.

    The function's arguments name the signals that it wants. Those with a number as their default are its parameters.
    It returns a score for each entry, where higher means keep. Several threads may call it at once.
    """
    if function is None:
        return lambda later: scorer(later, **options)
    spec = _native.CustomScorer()
    spec.name = getattr(function, "__name__", "")
    spec.summary = (getdoc(function) or "").partition("\n")[0]
    fill(options, ScorerOptions, spec)
    signals, defaults = _read_signature(function)
    for name in _GATHERED:
        setattr(spec, f"reads_{name}", name in signals)
    spec.parameters = defaults
    spec.register(lambda head: _score(function, head, signals, defaults))
    definitions[spec.name] = function, options
    return press_class(next(method for method in _native.list_methods() if method.class_name == spec.name))


def _read_signature(function: Function) -> tuple[list[str], dict[str, float]]:
    signals, defaults = [], {}
    for name, parameter in signature(function).parameters.items():
        is_named = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if is_named and name in _SIGNALS:
            signals.append(name)
        elif is_named and type(parameter.default) in (int, float):
            defaults[name] = parameter.default
        else:
            raise TypeError(f"a scorer's {parameter} needs a number as its default, or one of the names {_SIGNALS}")
    return signals, defaults


def _score(function: Function, head: _native.HeadData, signals: list[str], defaults: dict[str, float]) -> object:
    # Here, so that the command starts without it.
    import numpy as np

    arguments = {name: getattr(head, name) for name in signals}
    for name, value in head.parameters.items():
        arguments[name] = int(value) if type(defaults[name]) is int and value.is_integer() else value
    this_thread.is_scoring = True
    try:
        scores = np.asarray(function(**arguments))
    finally:
        this_thread.is_scoring = False
    if scores.shape != head.tokens.shape or scores.dtype.kind not in "biuf":
        raise _native.Error(
            f"a scorer must give numbers of shape {head.tokens.shape}, one for each entry, "
            f"and gave {scores.dtype} of shape {scores.shape}."
        )
    return np.ascontiguousarray(scores, np.float32)
