"""Long native calls. Each runs on a thread of its own, so that the caller's can take Ctrl-C, or yield text."""

import atexit
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from . import _native

Result = TypeVar("Result")
Work = Callable[[_native.Watcher], Result]
Progress = Callable[[int, int], None]

# A signal that lands on another thread does not end a wait.
_POLL_SECONDS = 0.1


class _ThreadState(threading.local):
    is_scoring = False


this_thread = _ThreadState()


class Turn:
    """A native object is for one call at a time. A second is refused, since waiting for a paused stream never ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def take(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise _native.Error("it is in use by another thread, or by a stream that is not closed. Use a fork().")
        try:
            yield
        finally:
            self._lock.release()


class _Call(Generic[Result]):
    def __init__(self, turn: Turn, work: Work[Result], on_progress: Progress | None, streams: bool) -> None:
        if this_thread.is_scoring:
            raise _native.Error("a scorer cannot run a model: it is called in the middle of one's work.")
        self._watcher = _native.Watcher()
        self._pieces: SimpleQueue[str | None] = SimpleQueue()
        self._go_on: SimpleQueue[None] = SimpleQueue()
        self._is_closed = False
        self._has_ended = threading.Event()
        self._failure: BaseException | None = None
        if on_progress is not None:
            self._watcher.report_progress(on_progress)
        if streams:
            self._watcher.report_text(self._hand_over)
        self._thread = threading.Thread(target=self._run, args=(turn, work), name="kvsift", daemon=True)

    def _run(self, turn: Turn, work: Work[Result]) -> None:
        try:
            _running.add(self)
            with turn.take():
                self.result = work(self._watcher)
        except BaseException as failure:
            self._failure = failure
        # Its callbacks refer to this object, where Python's collector cannot see.
        self._watcher = _native.Watcher()
        _running.discard(self)
        self._has_ended.set()
        self._pieces.put(None)

    def _hand_over(self, text: str) -> None:
        # This comes before the token is fed, so a session keeps just the text that the caller has seen.
        if self._is_closed:
            raise _native.Cancelled
        self._pieces.put(text)
        self._go_on.get()

    def _next_piece(self) -> str | None:
        while True:
            with suppress(Empty):
                return self._pieces.get(timeout=_POLL_SECONDS)

    def pieces(self) -> Generator[str, None, None]:
        is_urgent = True
        try:
            self._thread.start()
            while (piece := self._next_piece()) is not None:
                yield piece
                self._go_on.put(None)
        except GeneratorExit:
            is_urgent = False
            raise
        finally:
            self.close(is_urgent)
        if self._failure is not None:
            raise self._failure

    def close(self, is_urgent: bool = True) -> None:
        if is_urgent:
            self._watcher.cancel()
        self._is_closed = True
        self._go_on.put(None)
        # The collector may close a stream on any thread, even one that the call is waiting for.
        if self._thread.ident not in (None, threading.get_ident()) and not this_thread.is_scoring:
            self._has_ended.wait()


_running: set[_Call[Any]] = set()


@atexit.register
def _close_all() -> None:
    for call in list(_running):
        call.close()


def run(turn: Turn, work: Work[Result], on_progress: Progress | None = None) -> Result:
    call = _Call(turn, work, on_progress, streams=False)
    for _ in call.pieces():
        pass
    return call.result


def stream(turn: Turn, work: Work[object]) -> Generator[str, None, None]:
    """Nothing is generated before it is asked for."""
    yield from _Call(turn, work, None, streams=True).pieces()
