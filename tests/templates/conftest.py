from contextlib import ExitStack

import pytest

from tools.server_process import ServerProcess, free_port


@pytest.fixture
def both(kvsift):
    """Starts kvsift and llama-server with one of llama.cpp's templates. One that does not start is None."""
    with ExitStack() as stack:

        def start(program, flags):
            try:
                return stack.enter_context(ServerProcess([*program, *flags, "--port", free_port()]))
            except RuntimeError as error:
                assert "template" in str(error)
                return None

        def start_both(template, *flags, model=kvsift.polyglot):
            flags = [
                "-m",
                model,
                "-t",
                1,
                "-np",
                1,
                "-c",
                4096,
                "--chat-template-file",
                kvsift.templates / template,
                *flags,
            ]
            return start(kvsift.command("serve"), flags), start([kvsift.llama_server], flags)

        yield start_both


@pytest.fixture(scope="session")
def weather():
    days = {"type": "integer", "description": "How many.", "minimum": 1}
    properties = {"city": {"type": "string", "description": "Where."}, "days": days}
    parameters = {"type": "object", "properties": properties, "required": ["city", "days"]}
    return {"type": "function", "function": {"name": "weather", "description": "A forecast.", "parameters": parameters}}
