"""The keywords that calls share. Their meanings and defaults are those of the C++ fields with the same names."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native
from ._press import BasePress, expression

Path = str | os.PathLike[str]
Press = BasePress | str
CacheType = Literal["f16", "f32", "q8_0", "q4_0"]


class ModelOptions(TypedDict, total=False):
    threads: int
    context: int
    micro_batch: int
    gpu_layers: int
    kv_gpu_memory: int | str | None
    adapters: Sequence[Path | tuple[Path, float]]
    projector: Path
    image_max_tokens: int
    draft_model: Path
    mtp: bool


class CacheOptions(TypedDict, total=False):
    chunk: int | None
    min_tokens: int
    compat: Literal["kvpress", "none"]
    key_type: CacheType
    value_type: CacheType


class SpillOptions(TypedDict, total=False):
    spill_dir: Path
    spill_size: int | str | None


class RoomOptions(SpillOptions, total=False):
    ratio: float | None
    budget: int | None
    kv_memory: int | str | None


class SessionOptions(CacheOptions, RoomOptions, total=False):
    endless: bool


class TemplateOptions(TypedDict, total=False):
    chat_template: str
    jinja: bool | None
    template_arguments: str
    answer_prefix: str


class PromptOptions(TemplateOptions, total=False):
    system: str


class ReasoningOptions(TypedDict, total=False):
    splits_reasoning: bool
    reasoning_budget: int | None


class LoadOptions(RoomOptions, TemplateOptions, ReasoningOptions):
    pass


class DocumentOptions(SessionOptions, PromptOptions, ReasoningOptions):
    pass


class SamplingOptions(TypedDict, total=False):
    max_tokens: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    repeat_last_n: int
    seed: int | None
    ignore_eos: bool
    grammar: str
    json_schema: str | Mapping[str, Any]
    logit_bias: Mapping[int, float]
    lookup: bool


class EvalOptions(CacheOptions, SpillOptions, PromptOptions, total=False):
    methods: Sequence[Press]
    ratios: Sequence[float]
    budgets: Sequence[int]
    kv_memories: Sequence[int | str]
    tasks: Sequence[str]
    lengths: Sequence[int]
    depths: Sequence[float]
    samples: int
    questions: int
    seed: int
    haystack: str
    squad: Path
    hotpotqa: Path
    data: Sequence[Path]
    longest: int | None
    max_tokens: int | None
    query_aware: bool
    truncate: bool
    baselines: bool
    closed_book: bool
    min_full_score: float
    folder: Path


def _bytes(size: Any) -> Any:
    return _native.parse_bytes(size) if isinstance(size, str) else size


def _adapter(adapter: Any) -> tuple[str, float]:
    path, scale = adapter if isinstance(adapter, tuple) else (adapter, 1.0)
    return os.path.abspath(path), scale


def _each(convert: Callable[[Any], Any]) -> Callable[[Iterable[Any]], list[Any]]:
    def convert_all(items: Iterable[Any]) -> list[Any]:
        if isinstance(items, str):
            raise TypeError("expected a list")
        return [convert(item) for item in items]

    return convert_all


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "kv_memory": _bytes,
    "kv_gpu_memory": _bytes,
    "spill_size": _bytes,
    "spill_dir": os.path.abspath,
    "kv_memories": _each(_bytes),
    "methods": _each(expression),
    "json_schema": lambda schema: schema if isinstance(schema, str) else json.dumps(schema),
    "logit_bias": lambda biases: list(dict(biases).items()),
    "data": _each(os.fspath),
    "adapters": _each(_adapter),
    "projector": os.path.abspath,
    "draft_model": os.path.abspath,
    "squad": os.fspath,
    "hotpotqa": os.fspath,
    "folder": os.fspath,
}


def plain(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """With only numbers, texts and lists of them."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(kind.__annotations__)}")
    converted = dict(options)
    for name in options.keys() & _CONVERSIONS.keys():
        try:
            converted[name] = _CONVERSIONS[name](options[name])
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
    return converted


def fill(options: Mapping[str, Any], kind: type, *targets: object) -> None:
    """Gives each option to the native struct that has it."""
    for name, value in plain(options, kind).items():
        try:
            setattr(next(target for target in targets if hasattr(target, name)), name, value)
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r:.80}: its type is wrong, or it is out of range") from None
