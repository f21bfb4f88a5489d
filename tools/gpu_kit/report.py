"""Turns the kit's results into one page."""

import json
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def table(*rows: list[str]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def speed(row: Result, phase: str) -> str:
    ratio = row[f"{phase}_speedup"]
    return f"{row[f'{phase}_per_second']:.1f}" + (f" ({ratio:.2f}x)" if ratio else "")


def describe(name: str, result: Result | None) -> str:
    if result is None:
        return "It has not run yet.\n"
    if result["status"] != 0:
        lines = (result["output"] + result["log"]).splitlines()[:60]
        return f"**It failed**, with status {result['status']}.\n\n" + "".join(f"    {line}\n" for line in lines)
    found = json.loads(result["output"])
    if name.startswith("check"):
        bits = "do not depend" if found["same_bits"] else "depend"
        return (
            f"It passed, with {found['gpu_layers']} layers on a GPU: {found['reason']}. "
            f"The logits' bits {bits} on the batch or on where the cache is.\n"
        )
    rows = [
        [row["name"], speed(row, "prompt"), speed(row, "predicted"), f"{row['cache_bytes'] / 2**20:.0f}"]
        for row in found["results"]
    ]
    text = table(["Engine", "Prefill, tokens/s", "Decoding, tokens/s", "Cache, MiB"], *rows)
    for row in found["results"]:
        if row["name"].endswith("-nkvo"):
            ratio = found["results"][-1]["predicted_per_second"] / row["predicted_per_second"]
            text += f"\nkvsift decodes at {ratio:.2f}x the speed of `-nkvo`.\n"
    peak, limit = (found[key] / 2**20 for key in ("gpu_peak_bytes", "kv_gpu_memory"))
    return text + f"\nIts caches took at most {peak:.0f} MiB on the card, of a limit of {limit:.0f}.\n"


def write_report(path: Path, machine: list[str], backend: str, results: dict[str, Result | None]) -> None:
    parts = [f"# kvsift on the {backend} backend\n", "".join(f"- {line}\n" for line in machine)]
    parts.append(
        "Weights are random and caches are filled, so chance says which drafts are accepted. "
        "Ratios are to stock llama.cpp's fastest row.\n"
    )
    for name, result in results.items():
        parts += [f"## {name}" + (f" ({result['seconds']:.0f} s)\n" if result else "\n"), describe(name, result)]
    path.write_text("\n".join(parts))
