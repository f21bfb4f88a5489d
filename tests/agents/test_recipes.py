"""The manual's recipes, with the real agents and a model that can call tools."""

import json
import os
import re
import subprocess

import pytest

from tools.server_process import ServerProcess

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("agents")]

SECRET = "The word is walrus-417."


@pytest.fixture
def server(kvsift):
    with ServerProcess(
        kvsift.command("serve", "-m", kvsift.granite, "--port", 0, "-t", 2, "--temp", 0, "-n", 200)
    ) as own:
        yield own
        assert own.stop() == 0, own.log()


@pytest.fixture
def recipe(kvsift, server):
    def find(agent):
        page = (kvsift.root / "docs/agents.md").read_text()
        (code,) = re.findall(rf"^For {agent}, .*?```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
        return code.replace("http://127.0.0.1:8080", server.url)

    return find


@pytest.fixture
def run(kvsift, server, tmp_path):
    """Gives an agent a home with its settings, and returns the events that it prints."""

    def start(place, settings, program, *arguments):
        (tmp_path / place).parent.mkdir()
        (tmp_path / place).write_text(settings)
        (tmp_path / "word.txt").write_text(SECRET)
        environment = {"HOME": str(tmp_path), "PATH": f"{kvsift.root}/build/services/bin:{os.defpath}"}
        options = {"cwd": tmp_path, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 1200}
        command = [kvsift.root / "build/agents" / program, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr + server.log()
        counts = [map(int, pair) for pair in re.findall(r"(\d+) tokens: (\d+) reused", server.log())]
        tokens, reused = counts[-1]
        assert len(counts) > 1 and reused > tokens - 300, server.log()
        return [json.loads(line) for line in result.stdout.splitlines()]

    return start


def test_codex_runs_a_command_and_answers(recipe, run):
    # Left to itself, so small a model adds arguments that Codex refuses.
    task = 'What does word.txt say? Use exec_command with cmd "cat word.txt" and sandbox_permissions "use_default".'
    flags = ["exec", "--json", "--skip-git-repo-check", "--sandbox", "read-only", task]
    events = run(".codex/config.toml", recipe("Codex"), "codex_cli_bin/bin/codex", *flags)
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    assert any(SECRET in item.get("aggregated_output", "") for item in items), events
    assert "walrus-417" in items[-1]["text"]


def test_claude_code_reads_a_file_and_answers(recipe, run, tmp_path):
    task = f"Use the Read tool on {tmp_path}/word.txt, and tell me the word."
    flags = ["-p", task, "--tools", "Read", "--output-format", "stream-json", "--verbose"]
    events = run(".claude/settings.json", recipe("Claude Code"), "claude_agent_sdk/_bundled/claude", *flags)
    assert any(SECRET in json.dumps(event) for event in events if event["type"] == "user"), events
    assert "walrus-417" in events[-1]["result"]


def test_opencodes_provider_serves_a_streamed_tool_loop(recipe):
    import openai

    settings = json.loads(recipe("opencode"))
    provider, model = settings["model"].split("/")
    own = settings["provider"][provider]
    chat = openai.OpenAI(base_url=own["options"]["baseURL"], api_key="none").chat.completions
    path = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [{"type": "function", "function": {"name": "read", "description": "Reads a file.", "parameters": path}}]
    messages = [{"role": "user", "content": "Read word.txt, and tell me the word."}]
    request = {
        "model": model,
        "messages": messages,
        "tools": tools,
        "max_tokens": own["models"][model]["limit"]["output"],
    }
    parts = [part for chunk in chat.create(**request, stream=True) for part in chunk.choices[0].delta.tool_calls or []]
    arguments = "".join(part.function.arguments for part in parts)
    assert "word.txt" in json.loads(arguments)["path"]
    call = {"id": parts[0].id, "type": "function", "function": {"name": parts[0].function.name, "arguments": arguments}}
    messages += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": SECRET},
    ]
    assert "walrus-417" in chat.create(**request).choices[0].message.content
