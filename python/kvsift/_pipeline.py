"""kvpress's way to ask."""

from collections.abc import Sequence
from typing import Any, Unpack

from ._model import Model
from ._native import InputError
from ._options import DocumentOptions, ModelOptions, Path, Press
from ._sessions import Document

_TASK = "kv-press-text-generation"


class KVPressTextGenerationPipeline:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(
        self,
        context: str,
        *,
        question: str | None = None,
        questions: Sequence[str] | None = None,
        press: Press | None = None,
        max_new_tokens: int = 50,
        **options: Unpack[DocumentOptions],
    ) -> dict[str, Any]:
        """Gives {"answer": ...} or {"answers": [...]}, greedily. With no press and no size, nothing is removed."""
        if (question is None) == (questions is None):
            raise InputError("give either question or questions.")
        if press is None and all(options.get(size) is None for size in ("ratio", "budget", "kv_memory")):
            press = "none"
        document = Document(self.model, context, press, **options)
        if question is not None:
            return {"answer": document.ask(question, max_tokens=max_new_tokens).text}
        return {"answers": [answer.text for answer in document.ask_all(questions or [], max_tokens=max_new_tokens)]}


def pipeline(
    task: str = _TASK, *, model: Model | Path, **options: Unpack[ModelOptions]
) -> KVPressTextGenerationPipeline:
    """`model` is a Model or a GGUF file."""
    if task != _TASK:
        raise InputError(f"the only task is {_TASK!r}, got {task!r}.")
    if isinstance(model, Model) and options:
        raise InputError(f"{', '.join(options)} cannot be set for a model that is loaded already.")
    return KVPressTextGenerationPipeline(model if isinstance(model, Model) else Model(model, **options))
