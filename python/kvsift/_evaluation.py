from collections.abc import Mapping
from typing import Any, Unpack

from . import _native
from ._calls import Progress, Turn, run
from ._model import Model
from ._options import EvalOptions, fill


def prepare(model: Model, options: Mapping[str, Any], shard: int = 1, shards: int = 1) -> _native.Evaluation:
    """Checks all the inputs, and does not run the model."""
    native = _native.EvalOptions()
    fill(options, EvalOptions, native, native.task_options, native.compression, native.prompt)
    native.shard, native.shards = shard, shards
    return _native.Evaluation(model._native, native)


def evaluate(model: Model, *, on_progress: Progress | None = None, **options: Unpack[EvalOptions]) -> _native.Report:
    """Measures how well methods answer, as `kvsift eval` does. With a `folder`, it can be stopped and resumed."""
    return run(Turn(), prepare(model, options).run, on_progress)
