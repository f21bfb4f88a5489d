"""Writes stubs beside the package that it imports, so that editors know the native module and every press."""

from pathlib import Path

from nanobind.stubgen import StubGen  # type: ignore[import-untyped]

from kvsift import _native, presses

# By how a parameter's declaration begins to say what it accepts. Any other lists words to choose from.
TYPES = {
    "a whole number": "int",
    "a number": "float",
    "true or false": "bool",
    "a list of whole numbers": "Sequence[int]",
    "a list of numbers": "Sequence[float]",
    "a list of methods": "Sequence[Press]",
    "a method": "Press",
    "a text": "str",
    "a path": "Path",
}


def type_of(accepts: str) -> str:
    for start, name in TYPES.items():
        if accepts.startswith(start):
            return f"{name} | None" if accepts.endswith(" or none") else name
    return f"Literal{accepts.split(' or ')}"


def declaration(method: _native.MethodInfo) -> str:
    press = getattr(presses, method.class_name)
    types = {one.name: type_of(one.accepts) for one in method.parameters} | {"compression_ratio": "float | None"}
    arguments = ["self"]
    for one in press.__signature__.parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        arguments.append(f"{one.name}: {types[one.name]}" + ("" if one.default is one.empty else f" = {one.default!r}"))
    lines = [repr(press.__doc__), *(f"{name}: {kind}" for name, kind in types.items())]
    lines.append(f"def __init__({', '.join(arguments)}) -> None: ...")
    return f"class {method.class_name}(BasePress):\n" + "".join(f"    {line}\n" for line in lines)


HEAD = f"""from collections.abc import Sequence
from typing import Literal

from ._options import Path, Press
from ._press import BasePress

__all__ = {presses.__all__}
"""


def native_stub() -> str:
    generator = StubGen(_native)
    generator.put(_native)
    return str(generator.get()).replace("os.PathLike", "os.PathLike[str]")


if __name__ == "__main__":
    folder = Path(presses.__file__).parent
    (folder / "_native.pyi").write_text(native_stub())
    (folder / "presses.pyi").write_text("\n".join([HEAD, *map(declaration, _native.list_methods())]))
