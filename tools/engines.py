"""Puts one prompt to kvsift, llama-server or ik_llama.cpp in the same way, and times it by the client's clock."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.server_process import ServerProcess, start_peer

SLOT = "slot.bin"


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    prefilled: int
    first_token: float  # By time.perf_counter, as is the next.
    last_token: float

    @property
    def decode_seconds(self) -> float:
        return self.last_token - self.first_token


def complete(server: ServerProcess, prompt: Sequence[int], limit: int, ignore_eos: bool = False) -> Reply:
    """Greedy."""
    body = {"prompt": prompt, "n_predict": limit, "temperature": 0, "ignore_eos": ignore_eos, "cache_prompt": True}
    text = ""
    times: list[float] = []
    event: dict[str, Any] = {}
    with server.client.stream("POST", "/completion", json=body | {"stream": True}, timeout=None) as response:
        for line in response.iter_lines():
            if not line.startswith("data: {"):
                continue
            event = json.loads(line.removeprefix("data: "))
            text += event.get("content", "")
            if event.get("content") or not times:
                times.append(time.perf_counter())
    if "timings" not in event:
        raise RuntimeError(f"the completion failed with {response.status_code} {event}:\n{server.log()[-2000:]}")
    return Reply(text, event["timings"]["predicted_n"], event["timings"]["prompt_n"], times[0], times[-1])


@dataclass(frozen=True)
class Engine:
    """A server's command, and how that server keeps a KV cache in a folder."""

    command: Sequence[object]
    is_kvsift: bool

    @staticmethod
    def of(kind: str, program: str, model: Path, context: int, flags: Sequence[object]) -> "Engine":
        """`kind` is kvsift, stock or ik. None maps the weights, which would count twice where repacked."""
        own: dict[str, list[object]] = {
            "kvsift": ["serve", "--load-mode", "none"],
            "stock": ["-cram", 0, "--load-mode", "none"],
            "ik": ["-cram", 0, "-rtr"],
        }
        return Engine([program, *own[kind], "-m", model, "-c", context, "-np", 1, *flags], kind == "kvsift")

    def launch(self, *flags: object) -> ServerProcess:
        command = [*self.command, *flags]
        return ServerProcess([*command, "--port", 0]) if self.is_kvsift else start_peer(command)

    def start(self, folder: Path) -> ServerProcess:
        """With the folder's cache, if it has one."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.is_kvsift:
            return self.launch("--cache-dir", folder)
        server = self.launch("--slot-save-path", f"{folder}/")
        if (folder / SLOT).exists():
            _slot_action(server, "restore")
        return server

    def save(self, server: ServerProcess) -> None:
        """It may end the server."""
        if not self.is_kvsift:
            _slot_action(server, "save")
        elif server.stop() != 0:
            raise RuntimeError(f"the cache was not saved:\n{server.log()}")


def _slot_action(server: ServerProcess, action: str) -> None:
    reply = server.post(f"/slots/0?action={action}", filename=SLOT)
    if not reply.is_success:
        server.kill()
        raise RuntimeError(f"cannot {action} the slot: {reply.text}\n{server.log()[-2000:]}")


def drop_from_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
