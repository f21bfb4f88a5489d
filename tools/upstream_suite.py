"""Runs llama.cpp's own server tests against a program, with models that `make models` writes in place of theirs.

    python -m tools.upstream_suite build/llama-stock/bin/llama-server stock.json
    python -m tools.upstream_suite build/kvsift ours.json --where stock.json

The second runs those that passed in the first, and lists what fails. This module is also the plugin that they load.

These are known to fail with kvsift:

- server_props, server_slots, context_size_exceeded and its stream, nocache_long_input_prompt: it gives each request
  all of `-c`.
- completion_unified: it takes `-n` as the most that a request may ask for.
- invalid_chat_completion_req with two replies at the end: it serves that, as it always has.
- anthropic_empty_messages, and two about images: it gives 400 for no messages, and for a user's image with no
  projector. A tool's becomes a note.
- chat_completion_stream: it has its own name in `system_fingerprint`.
- cors_options for credentials and headers: it lets no page send cookies, and names `Authorization`, which `*` does
  not cover.
- metrics_disabled, generation_rate_excludes_first_token, slots_idle_after_completion: it always serves `/metrics`,
  counts every token in a rate, and shows an idle slot's last request.
- ignore_eos_populates_logit_bias: it lists only the biases that it was given.
- lora_global_change_clears_slot_cache: it keeps a cache for each set of scales.
- clear_and_restore, server_models_sse_single_model: it has neither llama-server's log lines nor its router.
- return_progress with a cache: it reads no token of a prompt that it has seen whole, so there is one report.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tools.gguf_file import save
from tools.server_process import free_port

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "build/models"
# The others are about what kvsift does not serve, or fetch files from the web.
SUBJECTS = """basic chat_completion compat_anthropic compat_oai_responses completion ctx_shift ignore_eos infill
kv_keep_only_active lora metrics security slot_save template tokenize tool_call"""
# And these need that too, or listen beyond loopback.
LEFT_OUT = "not (slow or tools_drive or tools_refuse or proxy or multiple_addresses or same_origin or media)"
MARKS_OF_INFILL = ",".join(
    f"tokenizer.ggml.fim_{part}_token_id=int:{3 + n}" for n, part in enumerate(["pre", "suf", "mid"])
)
outcomes: dict[str, str] = {}


def write_adapter(_url: str, _path: str | None = None) -> str:
    width = int(gguf.GGUFReader(MODELS / "babbler.gguf").fields["llama.embedding_length"].contents())
    generator = np.random.default_rng(1)
    adapter = gguf.GGUFWriter(None, "llama")
    adapter.add_type("adapter")
    adapter.add_string("adapter.type", "lora")
    adapter.add_float32("adapter.lora.alpha", 4)
    for name, shape in (("a", (4, width)), ("b", (width, 4))):
        adapter.add_tensor(f"blk.0.attn_output.weight.lora_{name}", generator.standard_normal(shape, np.float32))
    save(adapter, Path("lora.gguf"))
    return "lora.gguf"


def pytest_configure() -> None:
    utils: Any = __import__("utils")
    start = utils.ServerProcess.start

    def start_with_our_model(server: Any, timeout_seconds: int = 30) -> None:
        repository, server.model_hf_repo, server.model_hf_file = server.model_hf_repo or "", None, None
        if "stories" in repository:
            server.model_file = MODELS / "babbler.gguf"
        if "infill" in repository:
            server.override_kv = MARKS_OF_INFILL
        if not server.model_file:
            raise RuntimeError(f"no model here stands in for {repository}")
        server.n_threads = 1
        start(server, timeout_seconds)

    utils.ServerProcess.start = start_with_our_model
    utils.ServerPreset.load_all = lambda: None
    utils.download_file = write_adapter


def pytest_collection_modifyitems(items: list[Any]) -> None:
    if earlier := os.environ.get("UPSTREAM_WHERE"):
        passed = json.loads(Path(earlier).read_text())
        items[:] = [item for item in items if passed.get(item.nodeid) == "passed"]


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish() -> None:
    Path(os.environ["UPSTREAM_OUTCOMES"]).write_text(json.dumps(outcomes, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--where", type=Path, help="earlier outcomes")
    args, others = parser.parse_known_args()
    source = (ROOT / "build/llama/source").resolve()
    with tempfile.TemporaryDirectory() as temporary:
        # They write beside themselves, and find the templates three folders up.
        folder = shutil.copytree(source / "tools/server/tests", Path(temporary) / "tools/server/tests")
        (Path(temporary) / "models").symlink_to(source / "models")
        environment = os.environ | {
            "PYTHONPATH": f"{ROOT}:{folder}",
            "LLAMA_SERVER_BIN_PATH": str(args.program.absolute()),
            "LLAMA_SERVER_TEST_PORT_BASE": str(free_port()),
            "UPSTREAM_OUTCOMES": str(args.outcomes.absolute()),
            "UPSTREAM_WHERE": str(args.where.absolute()) if args.where else "",
        }
        files = [f"unit/test_{subject}.py" for subject in SUBJECTS.split()]
        command = [sys.executable, "-m", "pytest", "-p", "tools.upstream_suite", "-q", "--tb=line", "-k", LEFT_OUT]
        sys.exit(subprocess.run([*command, *files, *others], cwd=folder, env=environment, check=False).returncode)


if __name__ == "__main__":
    main()
