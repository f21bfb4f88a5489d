"""Methods as objects. One only spells an expression; C++ knows what it means."""

import ast
import numbers
import os
from collections.abc import Iterable, Mapping
from inspect import Parameter, Signature
from typing import Any, ClassVar

from . import _native


class BasePress:
    """A method with its arguments, which are also its attributes. Anything that takes one takes an expression too."""

    compression_ratio: float | None
    _method: ClassVar[str]
    _inner: ClassVar[frozenset[str]]
    __signature__: ClassVar[Signature]

    def __init__(self, *inner: Any, **arguments: Any) -> None:
        try:
            given = self.__signature__.bind(*inner, **arguments).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self.__signature__}: {error}") from None
        self._check(given)
        vars(self).update(given)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__signature__.parameters:
            raise AttributeError(f"{type(self).__name__} has only {', '.join(self.__signature__.parameters)}")
        self._check(vars(self) | {name: value})
        vars(self)[name] = value

    def __str__(self) -> str:
        """The expression. It leaves the defaults out, since `compat` changes some."""
        return self._spell(vars(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def _spell(self, given: Mapping[str, Any]) -> str:
        items = [
            f"{name}={_spelling(given[name], name in self._inner)}"
            for name in self.__signature__.parameters
            if given.get(name) is not None
        ]
        return f"{self._method}({', '.join(items)})" if items else self._method

    def _check(self, given: Mapping[str, Any]) -> None:
        compression = _native.Compression()
        compression.method = self._spell(given)
        compression.validate()


def _spelling(value: object, is_method: bool) -> str:
    if isinstance(value, BasePress) or (is_method and isinstance(value, str)):
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Real):
        return str(value) if isinstance(value, numbers.Integral) else repr(float(value))
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        if '"' in text and "'" in text:
            raise _native.InputError(f"a method's argument cannot have both kinds of quotes: {text!r}")
        return f"'{text}'" if '"' in text else f'"{text}"'
    if isinstance(value, Iterable):
        return f"[{', '.join(_spelling(item, is_method) for item in value)}]"
    raise TypeError(f"{value!r} cannot be a method's argument")


def expression(press: object) -> str:
    if not isinstance(press, BasePress | str):
        hint = f"; call it, as in {press.__name__}()" if isinstance(press, type) else ""
        raise TypeError(f"expected a press or an expression, got {press!r}{hint}")
    return str(press)


def _default(text: str) -> object:
    words = {"": Parameter.empty, "none": None, "true": True, "false": False}
    if text in words:
        return words[text]
    return text if text[0].isalpha() else ast.literal_eval(text)


def press_class(method: _native.MethodInfo) -> type[BasePress]:
    """Only a wrapped method goes by position: kvpress's order differs in the rest, and a slip would go unnoticed."""
    inner = [one for one in method.parameters if "method" in one.accepts]
    others = [one for one in method.parameters if "method" not in one.accepts]
    parameters = [
        *(Parameter(one.name, Parameter.POSITIONAL_OR_KEYWORD, default=_default(one.default_value)) for one in inner),
        Parameter("compression_ratio", Parameter.KEYWORD_ONLY, default=None),
        *(Parameter(one.name, Parameter.KEYWORD_ONLY, default=_default(one.default_value)) for one in others),
    ]
    lines = [f"{one.name}: {one.summary} It takes {one.accepts}." for one in method.parameters]
    members = {
        "__doc__": "\n".join([method.summary, "", "compression_ratio: The fraction of entries to remove.", *lines]),
        "__module__": "kvsift.presses",
        "__signature__": Signature(parameters),
        "_method": method.name,
        "_inner": frozenset(one.name for one in inner),
    }
    defaults = {one.name: one.default for one in parameters if one.default is not Parameter.empty}
    return type(method.class_name, (BasePress,), members | defaults)
