"""Starts `kvsift serve` or llama-server on loopback, and talks to it."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from tools.peak_memory import wait_for_peak


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(0.02)


class ServerProcess:
    """Unless `port` is given, the command must print "listening on http://ADDRESS" once it can answer.

    Leaving a `with` block kills it.
    """

    def __init__(self, command: Sequence[object], environment: Mapping[str, str] | None = None, port: int = 0) -> None:
        self._port = port
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  (It lives as long as the process.)
        arguments = [str(argument) for argument in command]
        self.process = subprocess.Popen(arguments, stdout=self._log, stderr=self._log, env=environment)
        wait_until(lambda: self._address() or self.process.poll() is not None)
        self.url = self._address()
        if not self.url:
            raise RuntimeError(f"{arguments[0]} did not start:\n{self.log()}")
        self.client = httpx.Client(base_url=self.url, timeout=900, trust_env=False, headers={"Connection": "close"})

    def __enter__(self) -> "ServerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _address(self) -> str:
        if self._port:
            url = f"http://127.0.0.1:{self._port}"
            try:
                return url if httpx.get(f"{url}/health", trust_env=False).is_success else ""
            except httpx.TransportError:
                return ""
        found = re.search(r"listening on (http://[\d.]+:\d+)\D", self.log())
        return found[1] if found else ""

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def post(self, path: str, key: str = "", **body: Any) -> httpx.Response:
        return self.client.post(path, json=body, headers={"Authorization": f"Bearer {key}"} if key else {})

    def chat(self, messages: Sequence[Mapping[str, str]], **fields: Any) -> Any:
        reply = self.post("/v1/chat/completions", messages=messages, **({"temperature": 0, "max_tokens": 8} | fields))
        if not reply.is_success:
            raise RuntimeError(f"{reply.status_code}: {reply.text}")
        return reply.json()

    def metric(self, name: str) -> float:
        lines = self.client.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(name + " "))

    def memory(self, field: str = "VmRSS") -> int:
        """Bytes, as Linux counts them. VmHWM is the peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field + ":"))

    def kill_for_peak(self) -> int:
        os.kill(self.process.pid, signal.SIGKILL)
        return wait_for_peak(self.process)

    def written_bytes(self) -> int:
        """To files, pipes and sockets."""
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split("wchar:")[1].split()[0])

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(120)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def with_small_disk(folder: Path, size: int) -> list[object]:
    """What to put before a command, so that it alone finds a file system of this size at `folder`."""
    folder.mkdir(exist_ok=True)
    script = 'mount -t tmpfs -o "size=$1" none "$2" && shift 2 && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", size, folder]


def start_peer(command: Sequence[object]) -> ServerProcess:
    """For llama-server and its forks, which word their logs differently."""
    port = free_port()
    return ServerProcess([*command, "--port", port], port=port)
