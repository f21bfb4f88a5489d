import os
import signal

import pytest

from tools.server_process import ServerProcess


@pytest.fixture
def serve(kvsift):
    """Starts servers. Each that the test has not killed must end cleanly, which is where a sanitizer reports leaks."""
    servers, expected = [], []

    def start(*flags, model=kvsift.babbler, environment=None, ends_with=0, within=()):
        command = kvsift.command("serve", "-m", model, "--port", 0, "-t", 1, *flags)
        servers.append(ServerProcess([*within, *command], os.environ | (environment or {})))
        expected.append(ends_with)
        return servers[-1]

    yield start
    codes = [server.stop() for server in servers]
    for server, code, wanted in zip(servers, codes, expected, strict=True):
        assert code in (wanted, -signal.SIGKILL), server.log()


class Conversation:
    """A chat with the babbler. A grammar keeps its replies to whole characters, which can come back in a prompt."""

    def __init__(self, **fields):
        self.messages = []
        self.fields = {"grammar": "root ::= [a-z ] root"} | fields

    def say(self, server, text):
        self.messages.append({"role": "user", "content": text})
        reply = server.chat(self.messages, **self.fields)
        self.messages.append(reply["choices"][0]["message"])
        self.cached_share = reply["timings"]["cache_n"] / reply["usage"]["prompt_tokens"]
        return reply


@pytest.fixture
def converse():
    return Conversation
