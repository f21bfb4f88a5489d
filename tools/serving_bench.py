"""Compares `kvsift serve` with llama-server: the throughput of several clients, and the sessions in one cache limit.

Each client has a document and asks one question in each round. The servers take turns after every round.
"""

import argparse
import random
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from tools.planted_fact import haystack
from tools.prompts import bytes_per_token
from tools.server_process import ServerProcess, start_peer

QUESTIONS = ["What is this text about?", "Who cooks?", "How do supplies arrive?", "Describe the weather rules."]
# For the template, a question and the reply, and since llama-server rounds a slot up to this.
SLOT_ROUNDING = 256


def document(server: ServerProcess, number: int, tokens: int) -> str:
    """No two start alike, so none can use another's cache."""
    paragraphs = haystack(6 * tokens)
    random.Random(number).shuffle(paragraphs)
    ids = server.post("/tokenize", content="\n\n".join([f"Report {number}", *paragraphs])).json()["tokens"]
    return str(server.post("/detokenize", tokens=ids[:tokens]).json()["content"])


def ask(server: ServerProcess, text: str, question: str, tokens: int) -> Any:
    return server.chat([{"role": "user", "content": f"{text}\n\n{question}"}], max_tokens=tokens, ignore_eos=True)


def time_round(server: ServerProcess, texts: list[str], question: str, tokens: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(len(texts)) as pool:
        replies = list(pool.map(lambda text: ask(server, text, question, tokens), texts))
    if any(reply["usage"]["completion_tokens"] != tokens for reply in replies):
        raise RuntimeError("a reply ended early, so the servers did not do the same work")
    return time.perf_counter() - start


def count_sessions(server: ServerProcess, texts: list[str], tokens: int) -> tuple[int, int]:
    """Adds documents until an earlier one must be read again. Returns the most held, and resident bytes by then."""

    def is_held(text: str) -> bool:
        return bool(ask(server, text, QUESTIONS[0], 1)["timings"]["cache_n"] > 0.9 * tokens)

    held = (0, 0)
    while all(map(is_held, texts)):
        held = (len(texts), server.memory())
        texts = [*texts, document(server, len(texts), tokens)]
        ask(server, texts[-1], QUESTIONS[0], 1)
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("model")
    parser.add_argument("--kvsift", action="append", default=[], metavar="FLAGS", help="one server for each")
    parser.add_argument("--stock", action="append", default=[], metavar="FLAGS", help="the same for llama-server")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND", help="another server, with its flags")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=6000, help="in a document")
    parser.add_argument("--reply", type=int, default=128, help="tokens")
    parser.add_argument("--shared", action="store_true", help="all ask about one document, in their own words")
    parser.add_argument("--sessions", action="store_true", help="count sessions in the first of each kind")
    args = parser.parse_args()
    context = args.clients * ((args.tokens + args.reply) // SLOT_ROUNDING + 2) * SLOT_ROUNDING

    with ExitStack() as stack:
        servers: dict[str, ServerProcess] = {}
        # Neither may keep a cache outside its limit: in llama-server's prompt cache, or in kvsift's files.
        peers = {
            f"llama-server {flags}": [args.llama_server, "-cram", "0", *shlex.split(flags)]
            for flags in args.stock or ["-fa on", "-fa off"]
        }
        for name, peer in (peers | {line: shlex.split(line) for line in args.peer}).items():
            servers[name] = stack.enter_context(
                start_peer([*peer, "-m", args.model, "-np", args.clients, "-c", context])
            )
        stock_names = list(servers)
        with ServerProcess([args.program, "serve", "-m", args.model, "--port", 0]) as probe:
            limit = context * bytes_per_token(probe)
            texts = [document(probe, number, args.tokens) for number in range(args.clients)]
        if args.shared:
            texts = [f"{texts[0]}\n\nThis is reader {number}." for number in range(args.clients)]
        for flags in args.kvsift or ["--method none"]:
            command = [args.program, "serve", "-m", args.model, "--port", 0]
            if args.sessions and len(servers) == len(stock_names):
                command += ["--kv-memory", limit, "--cache-size", 1]
            servers[f"kvsift {flags}"] = stack.enter_context(ServerProcess([*command, *shlex.split(flags)]))

        rounds: dict[str, list[float]] = {name: [] for name in servers}
        for question in QUESTIONS:
            for name, server in servers.items():
                rounds[name].append(time_round(server, texts, question, args.reply))
        print("| Server | First round, s | Later rounds, s | Tokens/s | Ratio | Peak resident MiB |")
        print("|---|---|---|---|---|---|")
        best = min(sum(rounds[name]) for name in stock_names)
        for name, seconds in rounds.items():
            speed = len(QUESTIONS) * args.clients * args.reply / sum(seconds)
            later = ", ".join(f"{one:.1f}" for one in seconds[1:])
            peak = servers[name].memory("VmHWM") >> 20
            print(f"| `{name}` | {seconds[0]:.1f} | {later} | {speed:.1f} | {best / sum(seconds):.2f}x | {peak} |")

        for name in (stock_names[0], list(servers)[len(stock_names)]) if args.sessions else ():
            count, resident = count_sessions(servers[name], texts, args.tokens)
            print(f"\n{name}: {count} sessions in {limit >> 20} MiB; {resident >> 20} MiB resident", flush=True)


if __name__ == "__main__":
    main()
