"""An evaluation in shards, on Ray."""

import os
import pickle
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from . import _native, _scorer
from ._calls import Progress, Turn, run
from ._evaluation import prepare
from ._model import Model
from ._options import EvalOptions, plain

# Small shards lose little when a worker dies, and each reads all the inputs.
_SHARDS_PER_WORKER = 4
_RETRIES = 5


def sweep(
    model: Model,
    *,
    address: str | None = None,
    shards: int | None = None,
    on_progress: Progress | None = None,
    **options: Unpack[EvalOptions],
) -> _native.Report:
    """Gives the report that `evaluate` would, from a Ray cluster.

    With no `address`, it uses the cluster that is connected, or else starts one on this machine. A worker takes as many
    CPUs as the model has threads, and needs kvsift, the model and any data at the same paths. Progress counts shards.
    """
    try:
        import ray
    except ImportError as error:
        raise ImportError("sweep needs Ray: install kvsift[ray]") from error
    if address is not None and ray.is_initialized():
        raise _native.InputError("Ray is connected already. Give no address, or call ray.shutdown() first.")
    if shards is not None and shards < 1:
        raise _native.InputError(f"shards must be at least 1, got {shards}.")
    settings = plain(options, EvalOptions)
    with ExitStack() as stack:
        folder = Path(settings.get("folder") or stack.enter_context(TemporaryDirectory()))
        whole = prepare(model, settings | {"folder": folder})
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not ray.is_initialized():
            ray.init(address or "local", include_dashboard=False)
            stack.callback(ray.shutdown)
        workers = _count_workers(model.info.threads)
        count = min(shards or _SHARDS_PER_WORKER * workers, whole.samples)
        results = stack.enter_context(closing(_run_shards(model, _with_absolute_paths(settings), folder, count)))
        for done, (name, trials) in enumerate(results, 1):
            (folder / f"{name}.partial").write_bytes(trials)
            (folder / f"{name}.partial").replace(folder / name)
            if on_progress is not None:
                on_progress(done, count)
        # With every trial in the folder, this only reports.
        return run(Turn(), whole.run)


def _count_workers(threads: int) -> int:
    import ray

    cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    # A cluster that has no CPUs yet may be about to grow.
    if 0 < max(cpus) < threads:
        raise _native.InputError(f"the model has {threads} threads, and no node has more than {max(cpus)} CPUs.")
    return max(1, sum(count // threads for count in cpus))


def _with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    paths: dict[str, Any] = {
        name: os.path.abspath(settings[name]) for name in ("squad", "hotpotqa") if settings.get(name)
    }
    return {**settings, **paths, "data": [os.path.abspath(path) for path in settings.get("data", [])]}


def _run_shards(
    model: Model, settings: Mapping[str, Any], folder: Path, count: int
) -> Generator[tuple[str, bytes], None, None]:
    import ray

    words = " ".join(settings.get("methods", [])).lower().replace("_", "")
    scorers = [one for name, one in _scorer.definitions.items() if name.lower().replace("_", "") in words]
    earlier = {path.name: path.read_bytes() for path in folder.glob("trials-*.jsonl")}
    shared = [ray.put(one) for one in (pickle.dumps(model), settings, scorers, earlier)]
    task: Any = ray.remote(num_cpus=model.info.threads, max_retries=_RETRIES)(_run_shard)
    pending = [task.remote(*shared, shard, count) for shard in range(1, count + 1)]
    try:
        while pending:
            (finished,), pending = ray.wait(pending)
            yield ray.get(finished)
    finally:
        for reference in pending:
            ray.cancel(reference)


@lru_cache(maxsize=1)
def _load(pickled_model: bytes) -> Any:
    return pickle.loads(pickled_model)


def _run_shard(
    pickled_model: bytes,
    settings: dict[str, Any],
    scorers: list[tuple[_scorer.Function, _scorer.ScorerOptions]],
    earlier: dict[str, bytes],
    shard: int,
    shards: int,
) -> tuple[str, bytes]:
    for function, options in scorers:
        _scorer.scorer(function, **options)
    with TemporaryDirectory() as folder:
        for name, trials in earlier.items():
            Path(folder, name).write_bytes(trials)
        run(Turn(), prepare(_load(pickled_model), settings | {"folder": folder}, shard, shards).run)
        name = f"trials-{shard}-of-{shards}.jsonl"
        return name, Path(folder, name).read_bytes()
