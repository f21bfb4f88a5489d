"""Holds many chats with a server that is killed again and again, while its store fails a third of its calls.

Some clients hang up, and the disk that it spills to keeps filling up. Every reply must be the one that an undisturbed
server gives, every segment that had reached the disk must reach the store, and a chat that was saved just before each
kill must go on from there.
"""

import argparse
import errno
import json
import os
import random
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from tools.failing_s3 import FailingS3
from tools.prompts import HANDBOOK
from tools.server_process import ServerProcess, wait_until, with_small_disk

CHAT = "/v1/chat/completions"
# In f32, batches hardly change the rounding. Digits come back in a prompt as the very tokens that were drawn.
EXACT = ["-t", 1, "-ctk", "f32", "-ctv", "f32", "-n", 12, "--temp", 0, "--grammar", "root ::= [0-9] root"]
CACHE_MIB, REQUEST_MIB, DISK_MIB = 8, 32, 24
# A file's name says where in a text it ends, at so many bytes to a token.
KEY_BYTES = 8
TURNS = 5
# What is saved may end with the message, before the template closes it.
TURN_END_TOKENS = 16


class Soak:
    def __init__(self, program: str, model: str, bucket: FailingS3, folder: str) -> None:
        self.command = [program, "serve", "-m", model, "--port", 0, *EXACT]
        self.bucket, self.folder = bucket, Path(folder)
        self.server = self.start()
        self.idle_bytes = self.peak_bytes = self.server.memory()
        self.seen: set[str] = set()
        self.saved: list[list[dict[str, str]]] = []
        self.asked: list[tuple[list[dict[str, str]], str]] = []
        self.counts: Counter[str] = Counter()
        self.ends = threading.Event()

    def start(self) -> ServerProcess:
        limits = ["--kv-memory", f"{CACHE_MIB}MiB", "--request-memory", f"{REQUEST_MIB}MiB", "--cache-dir", "s3://b"]
        places = self.bucket.environment | {"XDG_CACHE_HOME": str(self.folder)}
        disk = with_small_disk(self.folder / "spill", DISK_MIB << 20)
        return ServerProcess([*disk, *self.command, *limits, "--spill-dir", self.folder / "spill"], os.environ | places)

    def fill_disk(self) -> None:
        """Takes all the room that there is for a second, in every three."""
        while not self.ends.wait(2):
            filler = Path(f"/proc/{self.server.process.pid}/root{self.folder}/spill/filler")
            try:
                filler.write_bytes(bytes(DISK_MIB << 20))
            except OSError as error:
                self.counts["full disks"] += error.errno == errno.ENOSPC
            time.sleep(1)
            with suppress(OSError):
                filler.unlink()

    def waiting(self) -> set[str]:
        return {path.name for path in self.folder.rglob("*.seg")}

    def segments(self) -> set[str]:
        return self.waiting() | set(self.bucket.objects.copy())

    def restart(self) -> None:
        self.peak_bytes = max(self.peak_bytes, self.server.memory("VmHWM"))
        self.counts["overruns"] += int(self.server.metric("kvsift:memory_overruns_total"))
        self.seen |= self.segments()
        self.server.kill()
        self.server = self.start()

    def hang_up(self, messages: list[dict[str, str]], seconds: float) -> None:
        body = json.dumps({"messages": messages, "stream": True}).encode()
        with socket.create_connection(("127.0.0.1", self.server.client.base_url.port)) as connection:
            connection.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            time.sleep(seconds)
        self.counts["hang-ups"] += 1

    def ask(self, messages: list[dict[str, str]], draws: random.Random) -> Any:
        while not self.ends.is_set():
            try:
                if draws.random() < 0.2:
                    self.hang_up(messages, draws.random() / 10)
                reply = self.server.post(CHAT, messages=messages)
            except (httpx.TransportError, OSError):
                time.sleep(0.2)
                continue
            self.counts[f"status {reply.status_code}"] += 1
            if reply.is_success:
                return reply.json()
            time.sleep(0.2)
        return None

    def talk(self, client: int) -> None:
        draws, prose = random.Random(client), HANDBOOK.read_text()
        messages: list[dict[str, str]] = []
        while True:
            start = draws.randrange(len(prose) - 600)
            messages = [
                *messages[: len(messages) % (2 * TURNS)],
                {"role": "user", "content": prose[start : start + 600]},
            ]
            reply = self.ask(messages, draws)
            if reply is None:
                return
            text = reply["choices"][0]["message"]["content"]
            self.asked.append((messages, text))
            messages = [*messages, {"role": "assistant", "content": text}]

    def save_a_chat(self) -> None:
        """It is longer than all others so far, which is how its last segment is known."""
        length = 4000 + 200 * len(self.saved)
        self.saved.append([{"role": "user", "content": HANDBOOK.read_text()[length : 2 * length]}])

        def is_saved() -> bool:
            reply = self.ask(self.saved[-1], random.Random(0))
            self.asked.append((self.saved[-1], reply["choices"][0]["message"]["content"]))
            end = reply["usage"]["prompt_tokens"] * KEY_BYTES
            return any(int(name.split("-")[2]) >= end for name in self.segments())

        wait_until(is_saved)

    def check(self) -> None:
        wait_until(lambda: not self.waiting(), 600)
        self.counts["segments"] = len(self.seen)
        self.counts["different replies"] = len({text for _, text in self.asked})
        self.counts["lost segments"] = len(self.seen - set(self.bucket.objects))
        for messages in self.saved:
            self.counts["lost sessions"] += self.server.chat(messages)["timings"]["prompt_n"] > TURN_END_TOKENS
        with ServerProcess([*self.command, "--method", "none"]) as calm:
            for messages, text in self.asked:
                right = calm.post(CHAT, messages=messages).json()["choices"][0]["message"]["content"]
                self.counts["wrong replies"] += text != right


def soak(program: str, model: str, clients: int, kills: int, seconds: float = 0) -> Counter[str]:
    with FailingS3(1 / 3) as bucket, TemporaryDirectory() as folder, ThreadPoolExecutor(clients + 1) as pool:
        run = Soak(program, model, bucket, folder)
        talks = [pool.submit(run.talk, client) for client in range(clients)] + [pool.submit(run.fill_disk)]
        try:
            for _ in range(kills):
                time.sleep(seconds)
                run.save_a_chat()
                run.restart()
            run.ends.set()
            for talk in talks:
                talk.result()
            run.restart()
            run.check()
        finally:
            run.ends.set()
            run.server.kill()
    run.counts["MiB above idle"] = (run.peak_bytes - run.idle_bytes) >> 20
    run.counts.update({f"store calls {kind}": count for kind, count in bucket.calls.items()})
    return run.counts


def faults(counts: Counter[str]) -> list[str]:
    return [name for name in ("wrong replies", "status 500", "lost segments", "lost sessions") if counts[name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=5, help="of chatting between two kills")
    args = parser.parse_args()
    counts = soak(args.program, args.model, args.clients, args.kills, args.seconds)
    print(json.dumps(counts, indent=1, sort_keys=True))
    sys.exit(bool(faults(counts)) or counts["MiB above idle"] > CACHE_MIB + REQUEST_MIB)


if __name__ == "__main__":
    main()
