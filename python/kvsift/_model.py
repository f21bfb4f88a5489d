import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from . import _native
from ._calls import Turn, run
from ._options import ModelOptions, Path, fill, plain


class Model:
    """A loaded GGUF model. Any number of threads may use it. It pickles as its path and options."""

    def __init__(self, path: Path, **options: Unpack[ModelOptions]) -> None:
        native_options = _native.ModelOptions()
        fill(options, ModelOptions, native_options)
        # OpenMP keeps a team for each thread that has run the model, and the caller's would spin beside the next.
        self._native = run(Turn(), lambda _: _native.Model(path, native_options))
        self._options = plain(options, ModelOptions)
        self.path = os.path.abspath(path)
        self.info = self._native.info

    @staticmethod
    def from_hub(
        repository: str, *, file: str = "", token: str = "", offline: bool = False, **options: Unpack[ModelOptions]
    ) -> "Model":
        """From "user/repo" or "user/repo:quant" on Hugging Face, as the command's -hf."""
        return Model(_native.fetch_model(repository, file, token, offline), **options)

    def tokenize(self, text: str, *, control: bool = False) -> list[int]:
        """Only with `control` does the spelling of a control token become that token."""
        return self._native.tokenize_formatted(text) if control else self._native.tokenize(text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._native.detokenize(tokens).decode(errors="replace")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Model, **self._options), (self.path,)

    def __repr__(self) -> str:
        return f"Model({self.path!r})"
