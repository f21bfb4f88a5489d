"""Replays a coding agent's session against `kvsift serve` and llama-server, in Anthropic's protocol.

Six tasks take five turns each. The stamp changes with each request, and the calls have thoughts that a template may
drop. There is a sub-agent, a hang-up and a restart. The calls are scripted, and the answers are the server's own.
"""

import argparse
import json
import shlex
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tools.prompts import NOVEL
from tools.server_process import ServerProcess, start_peer

Json = dict[str, Any]
ROOT = Path(__file__).parent.parent
TASKS, CALLS = 6, 4
SUB_AGENT_TASK, HANG_UP_TASK, RESTART_TASK = 1, 2, 4
REPLY_TOKENS = 32
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {"name": name, "description": f"{name} a file of the project, given its path.", "input_schema": PATH}
    for name in ("Read", "Format", "Compile", "Test", "Delete", "Describe")
]


@dataclass
class Conversation:
    system: str
    messages: list[Json] = field(default_factory=list)

    def body(self, stamp: int) -> Json:
        header = f"x-anthropic-billing-header: cc_version=9.9.1.111; cc_entrypoint=cli; cch={stamp:05x};"
        system = [{"type": "text", "text": text} for text in (header, self.system)]
        return {"system": system, "messages": self.messages, "tools": TOOLS}


class Replay:
    def __init__(self, start: Callable[[], ServerProcess], tokens: int, pause: float) -> None:
        self.start, self.pause = start, pause
        self.server = start()
        self.unit = tokens // (TASKS * CALLS + 8)
        source = "".join(path.read_text() for path in sorted((ROOT / "src/service").glob("*.cc")))
        self.texts = {
            "code": self.tokenize(source),
            "prose": self.tokenize(NOVEL.read_text()),
        }
        self.requests = 0
        self.seconds = 0.0
        self.prefilled = 0.0

    def tokenize(self, text: str) -> list[int]:
        return list(self.server.post("/tokenize", content=text).json()["tokens"])

    def fresh(self, kind: str, tokens: int) -> str:
        """A text that no earlier one overlaps."""
        taken, self.texts[kind] = self.texts[kind][:tokens], self.texts[kind][tokens:]
        return str(self.server.post("/detokenize", tokens=taken).json()["content"]).strip()

    def ask(self, conversation: Conversation, hangs_up: bool = False) -> list[Json]:
        self.requests += 1
        body = conversation.body(self.requests) | {"max_tokens": REPLY_TOKENS, "temperature": 0, "ignore_eos": True}
        began = time.perf_counter()
        if hangs_up:
            with self.server.client.stream("POST", "/v1/messages", json=body | {"stream": True}):
                time.sleep(1)
        reply = self.server.post("/v1/messages", **body).raise_for_status().json()
        self.seconds += time.perf_counter() - began
        return [block for block in reply["content"] if block["type"] != "tool_use"]

    def call(self, conversation: Conversation, result: str) -> None:
        name = f"call_{self.requests}"
        thought = {"type": "thinking", "thinking": self.fresh("prose", self.unit // 8), "signature": ""}
        use = {"type": "tool_use", "id": name, "name": "Read", "input": {"path": f"src/{self.requests}.cc"}}
        conversation.messages += [
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": name, "content": result}]},
        ]

    def delegate(self) -> Conversation:
        helper = Conversation(self.fresh("prose", self.unit), [{"role": "user", "content": "Find the scheduler."}])
        for _ in range(2):
            self.ask(helper)
            self.call(helper, self.fresh("code", self.unit))
        self.ask(helper)
        return helper

    def stop(self) -> None:
        self.prefilled += self.server.metric("llamacpp:prompt_tokens_total")
        self.server.stop()

    def size(self, conversation: Conversation) -> int:
        return int(self.server.post("/v1/messages/count_tokens", **conversation.body(0)).json()["input_tokens"])

    def distinct_tokens(self, conversation: Conversation) -> int:
        """Each text once: the last prompt, and the thoughts that earlier ones had and it has not."""
        asked = [index for index, one in enumerate(conversation.messages) if isinstance(one["content"], str)]
        dropped = 0
        for end in asked[1:]:
            loop, bare = conversation.messages[: end - 1], json.loads(json.dumps(conversation.messages[: end - 1]))
            for message in bare[asked[asked.index(end) - 1] + 1 :: 2]:
                del message["content"][0]
            dropped += self.size(Conversation("", loop)) - self.size(Conversation("", bare))
        return self.size(conversation) + dropped

    def run(self) -> Json:
        main = Conversation(self.fresh("prose", 4 * self.unit))
        distinct = 0
        for task in range(TASKS):
            time.sleep(self.pause if task > 0 else 0)
            if task == RESTART_TASK:
                began = time.perf_counter()
                self.stop()
                self.server = self.start()
                self.seconds += time.perf_counter() - began
            main.messages.append({"role": "user", "content": f"Task {task}: explain the next files."})
            for step in range(CALLS):
                self.ask(main, hangs_up=(task, step) == (HANG_UP_TASK, 2))
                if (task, step) == (SUB_AGENT_TASK, 2):
                    distinct += self.distinct_tokens(self.delegate())
                self.call(main, self.fresh("code", self.unit))
            main.messages.append(
                {"role": "assistant", "content": self.ask(main) or [{"type": "text", "text": "Done."}]}
            )
        main.messages.pop()
        tokens, distinct = self.size(main), distinct + self.distinct_tokens(main)
        self.stop()
        return {"tokens": tokens, "distinct": distinct, "prefilled": self.prefilled, "seconds": self.seconds}


def replay(start: Callable[[], ServerProcess], tokens: int, pause: float) -> Json:
    session = Replay(start, tokens, pause)
    try:
        return session.run()
    finally:
        session.server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("model")
    parser.add_argument("--flags", default="", help="for both servers")
    parser.add_argument("--stock", action="append", default=[], metavar="FLAGS", help="one llama-server for each")
    parser.add_argument("--tokens", type=int, default=16384, help="about as many as the last prompt has")
    parser.add_argument("--pause", type=float, default=30, help="seconds before a user's turn")
    args = parser.parse_args()
    shared = ["-m", args.model, "-c", 3 * args.tokens // 2, *shlex.split(args.flags)]
    print("| Server | Last prompt | Distinct tokens | Prefilled while the client waits | Seconds of waiting |")
    print("|---|---|---|---|---|")

    def report(name: str, start: Callable[[], ServerProcess]) -> None:
        got = replay(start, args.tokens, args.pause)
        prefilled = f"{got['prefilled']:,.0f} ({got['prefilled'] / got['distinct']:.2f}x)"
        print(f"| {name} | {got['tokens']:,} | {got['distinct']:,} | {prefilled} | {got['seconds']:.1f} |", flush=True)

    with tempfile.TemporaryDirectory(dir=ROOT / "build") as store:
        report("kvsift", lambda: ServerProcess([args.program, "serve", *shared, "--port", 0, "--cache-dir", store]))
    for flags in args.stock:
        command = [args.llama_server, *shared, "--metrics", *shlex.split(flags)]
        report(f"llama-server {flags}", partial(start_peer, command))


if __name__ == "__main__":
    main()
