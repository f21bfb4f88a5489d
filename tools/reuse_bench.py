"""Measures how far --cache-reuse takes answers from the exact ones, in `kvsift serve` and in llama-server.

Each server reads a chat and answers an edit of it. It is then led through that answer without reuse. The figure is the
mean KL divergence from those exact predictions, over the 100 likeliest tokens and the rest as one.
"""

import argparse
import math
import statistics
from collections.abc import Iterator
from typing import Any

from tools.prompts import NOVEL
from tools.server_process import ServerProcess, start_peer

TURN_BYTES = 900
TURNS = 7
Chat = list[dict[str, str]]


def edits(text: str) -> Iterator[tuple[str, Chat, Chat]]:
    def chat(minute: int = 15, first: int = 0, note_in: int | None = None) -> Chat:
        turns = [{"role": "system", "content": f"The time is 10:{minute}. We take turns to read a story."}]
        for turn in range(first, TURNS):
            said = text[turn * TURN_BYTES :][:TURN_BYTES] + (
                "\nNote: the user likes short answers." * (turn == note_in)
            )
            turns.append({"role": ("user", "assistant")[turn % 2], "content": said})
        turns[-1]["content"] += "\nWhat has happened so far?"
        return turns

    yield "The two oldest turns go", chat(), chat(first=2)
    yield "A note moves to the newest turn", chat(note_in=0), chat(note_in=TURNS - 1)
    yield "The minute changes", chat(), chat(minute=16)


def complete(server: ServerProcess, tokens: list[int], **fields: Any) -> Any:
    fields = {"n_predict": 1, "n_probs": 100, "temperature": 0, "n_cache_reuse": 0} | fields
    return server.post("/completion", prompt=tokens, **fields).raise_for_status().json()


def chances(step: Any) -> dict[int, float]:
    return {one["id"]: math.exp(one["logprob"]) for one in step["top_logprobs"]}


def divergence(exact: dict[int, float], got: dict[int, float]) -> float:
    pairs = [(exact[token], got[token]) for token in exact.keys() & got.keys()]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return sum(p * math.log(p / q) for p, q in pairs if p > 0 and q > 0)


def measure(server: ServerProcess, before: Chat, after: Chat, steps: int) -> tuple[float, float]:
    """The share of the edited prompt that was reused, and the divergence."""
    old, new = (
        server.post("/tokenize", content=server.post("/apply-template", messages=chat).json()["prompt"]).json()[
            "tokens"
        ]
        for chat in (before, after)
    )
    complete(server, old)
    # Drawn with reuse first, since the exact cache would be preferred once it is there.
    moved = complete(server, new, n_cache_reuse=64, n_predict=steps, ignore_eos=True)
    found = []
    for index, step in enumerate(moved["completion_probabilities"]):
        led = new + [one["id"] for one in moved["completion_probabilities"][:index]]
        exact = complete(server, led, cache_prompt=index > 0)["completion_probabilities"][0]
        found.append(divergence(chances(exact), chances(step)))
    return 1 - moved["timings"]["prompt_n"] / len(new), statistics.mean(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("model")
    parser.add_argument("--samples", type=int, default=3, help="chats for each edit")
    parser.add_argument("--steps", type=int, default=32, help="tokens of each answer")
    args = parser.parse_args()
    flags = ["-m", args.model, "-c", 4096, "-np", 1]
    results: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for sample in range(args.samples):
        for edit, before, after in edits(NOVEL.read_text()[(sample + 1) * 20_000 :]):
            with ServerProcess([args.program, "serve", *flags, "--port", 0]) as server:
                results.setdefault((edit, "kvsift"), []).append(measure(server, before, after, args.steps))
            with start_peer([args.llama_server, *flags, "--cache-reuse", 64]) as server:
                results.setdefault((edit, "llama-server"), []).append(measure(server, before, after, args.steps))
    print("| Edit | Server | Reused | KL divergence |\n|---|---|---|---|")
    for (edit, name), rows in results.items():
        reused, distance = map(statistics.mean, zip(*rows, strict=True))
        print(f"| {edit} | {name} | {reused:.1%} | {distance:.4f} |")


if __name__ == "__main__":
    main()
