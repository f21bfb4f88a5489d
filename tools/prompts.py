"""Questions on a long text, in tokens, so that every engine gets the very same prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.server_process import ServerProcess

HANDBOOK = Path(__file__).parent.parent / "examples/station-handbook.txt"
NOVEL = Path(__file__).parent.parent / "tests/data/time-machine.txt"


def bytes_per_token(server: ServerProcess) -> int:
    """Of the full cache of a kvsift server."""
    cache = server.chat([{"role": "user", "content": "Hello"}], max_tokens=1)["kv_cache"]
    return int(cache["full_bytes"] // cache["tokens_seen"])


@dataclass(frozen=True)
class Prompts:
    text: list[int]  # With the start of the chat template.
    questions: list[list[int]]  # What follows it in each prompt.
    full_bytes: int  # Of the text's f16 cache.

    @property
    def longest(self) -> int:
        return len(self.text) + max(map(len, self.questions))

    @staticmethod
    def of(program: str, model: Path, files: Sequence[Path], tokens: int, questions: Sequence[str]) -> "Prompts":
        """The text is the files' last tokens."""
        with ServerProcess([program, "serve", "-m", model, "--port", 0]) as server:
            ids = server.post("/tokenize", content="\n\n".join(path.read_text() for path in files)).json()["tokens"]
            text = server.post("/detokenize", tokens=ids[-tokens:]).json()["content"]
            prompts = []
            for question in questions:
                chat = [{"role": "user", "content": f"{text}\n\n{question}"}]
                reply = server.post("/apply-template", messages=chat, chat_template_kwargs={"enable_thinking": False})
                prompt = server.post("/tokenize", content=reply.json()["prompt"], add_special=True)
                prompts.append(prompt.json()["tokens"])
            token_bytes = bytes_per_token(server)
        shared = next(index for index, column in enumerate(zip(*prompts, strict=False)) if len(set(column)) > 1)
        return Prompts(prompts[0][:shared], [prompt[shared:] for prompt in prompts], shared * token_bytes)
