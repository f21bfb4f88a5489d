"""Measures kvsift beside stock llama.cpp on this machine's NVIDIA card, and writes one report.

It needs the CUDA toolkit, CMake and numpy, and no network. Run it again to go on from where it stopped.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tools.gpu_kit.report import Result, write_report
from tools.random_model import LLAMA_1B, RandomModel, Shape

KIT = Path(__file__).parent.parent.parent
PROGRAM = KIT / "kvsift/bin/kvsift"
STEP_SECONDS = 520
SHARE = 16
ACCEPTANCE = 0.92
LAYERS = 32


class RepeatedModel(RandomModel):
    """Its layers have the same matrices, since drawing billions of numbers would take minutes."""

    def __init__(self, shape: Shape) -> None:
        self.drawn: dict[tuple[str, ...], Any] = {}
        super().__init__(shape)

    def draw_matrix(self, name: str, /, *shape: int) -> Any:
        kind = (name.rpartition(".")[2], *map(str, shape))
        if kind not in self.drawn:
            self.drawn[kind] = super().draw_matrix(name, *shape)
        return self.drawn[kind]


class OutOfTime(Exception):
    """The run's own limit came first, so the step starts again next time."""


@dataclass
class Runner:
    deadline: float
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    def run(self, command: Sequence[object]) -> Result:
        """The status is None if the command took longer than a step may."""
        start = time.monotonic()
        seconds = min(STEP_SECONDS, self.deadline - start)
        arguments = [str(part) for part in command]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        with subprocess.Popen(arguments, env=self.environment, start_new_session=True, **pipes) as process:
            try:
                output, log = process.communicate(timeout=max(seconds, 0))
                status: int | None = process.returncode
            except subprocess.TimeoutExpired:
                if seconds < STEP_SECONDS:
                    raise OutOfTime from None
                output, log, status = "", f"It took over {STEP_SECONDS} seconds.", None
            finally:
                if process.poll() is None:
                    # Not SIGKILL, so that make removes what it had half written.
                    os.killpg(process.pid, signal.SIGTERM)
        return {"status": status, "output": output, "log": log, "seconds": time.monotonic() - start}

    def require(self, command: Sequence[object]) -> str:
        """Starts it again for as long as it takes, which suits a build."""
        if not shutil.which(str(command[0])):
            sys.exit(f"{command[0]} is not on PATH.")
        while (result := self.run(command))["status"] is None:
            pass
        if result["status"] != 0:
            sys.exit(f"{command[0]} failed:\n{(result['output'] + result['log'])[-4000:]}")
        return str(result["output"])


def build_backend(runner: Runner, folder: Path, architecture: str | None) -> Path:
    if not (folder / "configured").exists():
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        cards = {architecture} if architecture else set(runner.require(query).replace(".", "").split())
        targets = ";".join(f"{card}-real" for card in sorted(cards))
        runner.require(["cmake", "-S", KIT, "-B", folder, f"-DCMAKE_CUDA_ARCHITECTURES={targets}"])
        (folder / "configured").touch()
    runner.require(["cmake", "--build", folder, "--parallel", len(os.sched_getaffinity(0)), "--target", "ggml-cuda"])
    return folder / "bin/libggml-cuda.so"


def shapes(layers: int) -> dict[str, Shape]:
    """CUDA's flash attention has no heads smaller than 40."""
    small = Shape(width=512, feed_forward=512, heads=8, head_size=64)
    vocabulary = LLAMA_1B.vocabulary * layers // LAYERS
    large = replace(LLAMA_1B, layers=layers, width=4096, feed_forward=14336, head_size=128, vocabulary=vocabulary)
    return {"heads-64": small, "heads-128": replace(small, head_size=128), "8b": large}


def steps(args: argparse.Namespace) -> dict[str, list[object]]:
    def kvsift(command: str, model: str, *flags: object) -> list[object]:
        placement = ["-ngl", "all"] if args.backend == "cuda" else []
        return [PROGRAM, command, "-m", args.work / f"{model}.gguf", "--json", *placement, *flags]

    found = {f"check {model}": kvsift("check", model) for model in ("heads-64", "heads-128")}
    for kind in ("f16", "q8_0"):
        found[f"check heads-128 {kind}"] = kvsift("check", "heads-128", "-ctk", kind, "-ctv", kind)
    shape = shapes(args.layers)["8b"]
    bench = kvsift("bench", "8b", "--fill", "--no-kernels", "-c", max(args.long, *args.depths) + 1024)
    for depth in args.depths:
        found[f"bench {depth}"] = [*bench, "-d", depth, "-r", 3, "--against", "f16-noflash,f16,q8_0"]
    limit = args.long * shape.layers * shape.kv_heads * shape.head_size * 2 * 2 // SHARE
    batch = min(2048, args.long // 4)
    found[f"bench {args.long} with a sixteenth on the card"] = [
        *bench,
        *("-d", args.long, "-p", batch, "-ub", batch, "-n", 64, "-r", 2, "--against", "f16,f16-nkvo"),
        *("--kv-gpu-memory", limit, "--accept", ACCEPTANCE, "--spill-dir", args.work),
    ]
    if args.backend == "cuda":
        # From 1,024 queries, CUDA scans the mask with a kernel of its own.
        for name, flags in {"short": ("--prefill", 300), "long": ("--prefill", 1300, "-ub", 1024)}.items():
            sanitizer = ["compute-sanitizer", "--error-exitcode", 9, "--log-file", "/dev/stderr"]
            found[f"check {name} under compute-sanitizer"] = [*sanitizer, *kvsift("check", "heads-64", "-n", 4, *flags)]
    return found


def describe_machine(runner: Runner, backend: str) -> list[str]:
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    lines = [runner.require([PROGRAM, "--version"]), f"{cpu.partition(':')[2]}, {len(os.sched_getaffinity(0))} cores"]
    if backend == "cuda":
        lines.append(
            runner.require(["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"])
        )
        lines.append(runner.require(["nvcc", "--version"]).splitlines()[-1])
    return [line.strip() for line in lines]


def measure(args: argparse.Namespace, runner: Runner) -> bool:
    """Whether every step passed."""
    if args.backend == "cuda":
        print("building the CUDA backend", flush=True)
        backend = build_backend(runner, args.work / "cuda", args.architecture)
        if args.build_only:
            return True
        runner.environment["GGML_BACKEND_PATH"] = str(backend)
    machine = describe_machine(runner, args.backend)
    for name, shape in shapes(args.layers).items():
        if not (args.work / f"{name}.gguf").exists():
            print(f"making {name}.gguf", flush=True)
            RepeatedModel(shape).save(args.work / f"{name}.gguf")
    results: dict[str, Result | None] = dict.fromkeys(steps(args))
    try:
        for name, command in steps(args).items():
            path = args.work / f"{args.backend} {name}.json"
            if not path.exists():
                print(name, flush=True)
                missing = {"status": 127, "output": "", "log": f"{command[0]} is not on PATH.", "seconds": 0}
                result = runner.run(command) if shutil.which(str(command[0])) else missing
                path.with_suffix(".partial").write_text(json.dumps(result))
                path.with_suffix(".partial").replace(path)
            result = results[name] = json.loads(path.read_text())
            # ggml passes over a backend that it cannot load, and the CPU's figures must not pass for the card's.
            if args.backend == "cuda" and '"gpu_layers":0' in result["output"].replace(" ", ""):
                path.unlink()
                results[name] = None
                sys.exit(f"The CUDA backend found no card, or did not load:\n{result['log'][-4000:]}")
    finally:
        write_report(args.report, machine, args.backend, results)
    return all(result and result["status"] == 0 for result in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="measure", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--work", type=Path, default=KIT / "work", help="for the build, the models and each result")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long, with status 75")
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda", help="cpu tries the kit with no card")
    parser.add_argument("--architecture", help="to build for, such as 90 [the card's]")
    parser.add_argument("--build-only", action="store_true", help="needs no card, given --architecture")
    parser.add_argument("--depths", type=int, nargs="+", default=[512, 32768], help="tokens in a cache that fits")
    parser.add_argument("--long", type=int, default=131072, help="tokens in one of which a sixteenth fits")
    parser.add_argument("--layers", type=int, default=LAYERS, help="of the model shaped like Llama-3.1-8B")
    args = parser.parse_args()
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    try:
        passed = measure(args, Runner(time.monotonic() + args.seconds))
    except OutOfTime:
        print("Out of time. Run it again to go on.")
        sys.exit(os.EX_TEMPFAIL)
    if not args.build_only:
        print(
            f"Wrote {args.report}."
            + ("" if passed else f" To try a failed step again, delete its file in {args.work}.")
        )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
