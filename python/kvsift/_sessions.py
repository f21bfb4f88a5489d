from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Self, TypeVar, Unpack

from . import _native
from ._calls import Progress, Turn, run, stream
from ._model import Model
from ._options import DocumentOptions, LoadOptions, Path, Press, RoomOptions, SamplingOptions, SessionOptions, fill
from ._press import expression

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Native = TypeVar("Native", _native.Session, _native.Document)


def _compression(press: Press | None) -> _native.Compression:
    compression = _native.Compression()
    compression.method = "" if press is None else expression(press)
    return compression


def _room(options: RoomOptions) -> _native.Compression:
    room = _native.Compression()
    fill(options, RoomOptions, room)
    return room


def _sampling(sampling: _native.Sampling, options: SamplingOptions) -> _native.Sampling:
    fill(options, SamplingOptions, sampling)
    sampling.validate()
    return sampling


class _Cache(Generic[Native]):
    def _own(self, native: Native) -> Self:
        self._native: Native = native
        self._turn = Turn()
        return self

    def fork(self) -> Self:
        """An independent copy that shares the cache's memory."""
        with self._turn.take():
            return object.__new__(type(self))._own(self._native.fork())

    @property
    def stats(self) -> _native.CacheStats:
        with self._turn.take():
            return self._native.stats()

    @property
    def timings(self) -> _native.Timings:
        with self._turn.take():
            return self._native.timings()

    def kept_map(self) -> _native.KeptMap:
        with self._turn.take():
            return self._native.kept_map()


class Session(_Cache[_native.Session]):
    """One sequence of tokens and its cache, with no chat template. By default it forgets nothing.

    After any exception it can go on, and `stats.tokens_seen` says how far it got. Sampling is llama.cpp's by default.
    """

    def __init__(self, model: Model, press: Press | None = None, **options: Unpack[SessionOptions]) -> None:
        compression = _compression(press)
        fill(options, SessionOptions, compression)
        self._own(_native.Session(model._native, compression))

    @classmethod
    def load(cls, model: Model, path: Path, **options: Unpack[RoomOptions]) -> Self:
        return object.__new__(cls)._own(_native.Session.load(model._native, path, _room(options)))

    def save(self, path: Path) -> None:
        run(self._turn, lambda _: self._native.save(path))

    def read(self, text: str | Sequence[int], *, on_progress: Progress | None = None) -> None:
        """Reads a text, or tokens, and compresses the cache."""
        if isinstance(text, str):
            run(self._turn, lambda watcher: self._native.read_text(text, watcher), on_progress)
        else:
            run(self._turn, lambda watcher: self._native.read(text, watcher), on_progress)

    def append(self, text: str | Sequence[int]) -> None:
        """Adds a text, such as a question, that a ratio does not apply to. A budget still does."""
        if isinstance(text, str):
            run(self._turn, lambda watcher: self._native.append_text(text, watcher))
        else:
            run(self._turn, lambda watcher: self._native.append(text, watcher))

    def generate(self, **options: Unpack[SamplingOptions]) -> _native.Generation:
        """Continues the sequence. The new tokens become part of it."""
        sampling = _sampling(_native.Sampling(), options)
        return run(self._turn, lambda watcher: self._native.generate(sampling, watcher))

    def stream(self, **options: Unpack[SamplingOptions]) -> Generator[str, None, None]:
        """The same, piece by piece. If the loop is left early, the sequence ends with the last piece."""
        sampling = _sampling(_native.Sampling(), options)
        return stream(self._turn, lambda watcher: self._native.generate(sampling, watcher))

    @property
    def logits(self) -> "NDArray[np.float32]":
        """The prediction after the newest token."""
        with self._turn.take():
            return self._native.logits()


class Document(_Cache[_native.Document]):
    """A text that is compressed once, when first needed, and answers any number of questions. None affects another.

    By default nothing is forgotten, and answers are greedy and at most 512 tokens long. Any images come before
    the text, and need a model with a projector. With a shelf, no text is read twice.
    """

    def __init__(
        self,
        model: Model,
        text: str | _native.Files = "",
        press: Press | None = None,
        *,
        images: Sequence[Path | bytes] = (),
        shelf: _native.Shelf | None = None,
        **options: Unpack[DocumentOptions],
    ) -> None:
        if not isinstance(text, str | _native.Files):
            raise TypeError(
                f"a document is a str, not a {type(text).__name__}; read_text() or read_files() reads a file"
            )
        compression, prompt = _compression(press), _native.PromptOptions()
        fill(options, DocumentOptions, compression, prompt)
        if isinstance(images, str | bytes):
            raise TypeError("images is a list of paths, or of files' bytes")
        opened = [_native.Image(image) if isinstance(image, bytes) else _native.Image.load(image) for image in images]
        if isinstance(text, str):
            self._own(_native.Document(model._native, text, compression, prompt, opened))
        else:
            self._own(_native.Document.from_files(model._native, text, compression, prompt, opened))
        if shelf is not None:
            self._native.use_shelf(shelf)

    @classmethod
    def load(cls, model: Model, path: Path, **options: Unpack[LoadOptions]) -> Self:
        """From any saved cache."""
        room, prompt = _native.Compression(), _native.PromptOptions()
        fill(options, LoadOptions, room, prompt)
        return object.__new__(cls)._own(_native.Document.load(model._native, path, prompt, room))

    def add(self, files: _native.Files) -> None:
        """Puts more files after the text. Only they will be read."""
        with self._turn.take():
            self._native.add(files)

    @property
    def estimate(self) -> _native.Estimate:
        with self._turn.take():
            return self._native.estimate()

    def save(self, path: Path) -> None:
        run(self._turn, lambda watcher: self._native.save(path, watcher))

    def read(self, *, on_progress: Progress | None = None) -> None:
        """Reads it now, unless that is done or the method waits for a question."""
        run(self._turn, self._native.read, on_progress)

    def kept_map(self) -> _native.KeptMap:
        """After compression; with a method that needs the question, for the latest."""
        self.read()
        return super().kept_map()

    def ask(self, question: str, **options: Unpack[SamplingOptions]) -> _native.Generation:
        return self.ask_all([question], **options)[0]

    def ask_all(self, questions: Sequence[str], **options: Unpack[SamplingOptions]) -> list[_native.Generation]:
        """Decodes the answers together, which is faster than one by one."""
        if isinstance(questions, str) or not all(isinstance(question, str) for question in questions):
            raise TypeError("ask takes one question as a str, and ask_all a list of them")
        sampling = _sampling(_native.Sampling.for_answers(), options)
        return run(self._turn, lambda watcher: self._native.ask_all(questions, sampling, watcher))

    def cite(self, question: str, answer: _native.Generation) -> list[_native.Source]:
        """The passages that an answer to this question drew on, the best first."""
        return run(self._turn, lambda watcher: self._native.cite(question, answer, watcher))

    def sources_page(self, answers: Mapping[str, _native.Generation]) -> str:
        """A page of HTML with these answers, by their questions, and the text with their sources marked."""
        cited = [_native.CitedAnswer(asked, answer.text, self.cite(asked, answer)) for asked, answer in answers.items()]
        with self._turn.take():
            return self._native.sources_page(cited).decode(errors="replace")

    def stream(self, question: str, **options: Unpack[SamplingOptions]) -> Generator[str, None, None]:
        sampling = _sampling(_native.Sampling.for_answers(), options)
        return stream(self._turn, lambda watcher: self._native.ask_all([question], sampling, watcher))
