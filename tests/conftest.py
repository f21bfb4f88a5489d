import html
import json
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from fpdf import FPDF
from PIL import Image, ImageDraw

ROOT = Path(__file__).parent.parent

# A shell's background job ignores Ctrl-C, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Each test has a cache folder of its own, and a sample that runs make must not start a compiler cache there.
os.environ.setdefault("BUILD_CACHE", f"{os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'}/kvsift-build")
# Only build/kvsift finds them by itself.
os.environ["PATH"] = f"{ROOT / 'build/converters/bin'}:{os.environ['PATH']}:/usr/sbin"

# Fixtures that start a browser, Ray or llama-server.
SLOW_FIXTURES = {"browse", "visit", "ray_environment", "both", "twins"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


class Program:
    """Runs build/kvsift as a user would, or the build with sanitizers whose preset KVSIFT_SANITIZED names."""

    root = ROOT
    is_sanitized = "KVSIFT_SANITIZED" in os.environ
    path = ROOT / "build" / os.environ.get("KVSIFT_SANITIZED", "") / "kvsift"
    babbler = ROOT / "build/models/babbler.gguf"
    demo = ROOT / "build/models/demo.gguf"
    demo_f32 = ROOT / "build/models/demo-f32.gguf"
    tiny = ROOT / "tests/parity/model.gguf"
    polyglot = ROOT / "build/models/polyglot.gguf"
    granite = ROOT / "build/models/granite-350m.gguf"
    llama_tools = ROOT / "build/llama/bin"
    llama_server = ROOT / "build/llama-stock/bin/llama-server"
    templates = ROOT / "build/llama/source/models/templates"
    handbook = ROOT / "examples/station-handbook.txt"
    data = ROOT / "tests/data"

    def family(self, name):
        return ROOT / f"build/models/families/{name}.gguf"

    def prose(self, start, size):
        """To the babbler, about 3 characters are a token."""
        return (self.handbook.read_text() * 2)[start : start + size].strip()

    def command(self, *args):
        return [str(arg) for arg in (self.path, *args)]

    def run(self, *args, **options):
        return subprocess.run(self.command(*args), capture_output=True, text=True, timeout=900, **options)

    def json(self, *args, **options):
        result = self.run(*args, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @staticmethod
    def freeze_while_writing(process, folder, gives_up):
        """Stops the process at a moment when it has an unnamed file open in the folder."""

        def is_writing():
            with suppress(OSError):
                links = map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir())
                return any(link.startswith(f"{folder}/#") for link in links)

        while not gives_up():
            if not is_writing():
                continue
            process.send_signal(signal.SIGSTOP)
            if process.returncode is None:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            if is_writing():
                return True
            process.send_signal(signal.SIGCONT)
        return False

    @staticmethod
    def answers(report):
        """Without the counts of drafts, which follow the clock."""
        return [{key: one[key] for key in one if not key.startswith("draft_n")} for one in report["answers"]]

    def refuses(self, *args, saying, code=2, **options):
        result = self.run(*args, **options)
        assert (result.returncode, result.stdout) == (code, ""), result.stderr
        assert len(result.stderr.splitlines()) == 1, result.stderr
        assert saying in result.stderr


@pytest.fixture(scope="session")
def kvsift():
    return Program()


@pytest.fixture(autouse=True)
def own_cache_folder(monkeypatch):
    """So that `ask` leaves nothing in the user's, and reuses nothing from another test. /tmp may be memory."""
    with tempfile.TemporaryDirectory(prefix="test-cache-", dir=ROOT / "build", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("XDG_CACHE_HOME", folder)
        yield


@pytest.fixture
def office(tmp_path):
    """Writes paragraphs in the format that the name ends with. In a PDF each has a page."""

    def write(name, paragraphs, password=None):
        path = tmp_path / name
        markup = "".join(f"<p>{html.escape(text)}</p>" for text in paragraphs)
        if path.suffix.lower() == ".pdf":
            pdf = FPDF()
            pdf.core_fonts_encoding = "cp1252"
            pdf.set_font("helvetica")
            if password:
                pdf.set_encryption(owner_password=password, user_password=password)
            for text in paragraphs:
                pdf.add_page()
                pdf.multi_cell(0, text=text)
            pdf.output(path)
        elif path.suffix.lower().startswith(".htm"):
            path.write_text(markup)
        else:
            subprocess.run(["pandoc", "--quiet", "--from", "html", "-o", path], input=markup.encode(), check=True)
        return path

    return write


@pytest.fixture
def picture(tmp_path):
    """Writes a disc on white. To the projector of qwen2vl, it is 15 x 11 patches."""

    def draw(name="picture.png", colour="red", size=(420, 308), **options):
        image = Image.new("RGB", size, "white")
        ImageDraw.Draw(image).ellipse((size[0] // 4, size[1] // 4, size[0] * 3 // 4, size[1] * 3 // 4), colour)
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return draw


@pytest.fixture(scope="session")
def seeing(kvsift):
    """The flags of a model with a projector."""
    return "-m", kvsift.family("qwen2vl"), "--mmproj", kvsift.family("qwen2vl-mmproj")


@pytest.fixture(scope="session")
def ray_environment():
    """Keeps Ray on loopback. It asks cloud providers who they are even with reports off, so it gets a dead proxy."""
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead.getsockname()[1]}"
        yield {
            "http_proxy": proxy,
            "https_proxy": proxy,
            "no_proxy": "127.0.0.1,localhost",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "PYTHONPATH": str(ROOT / "build/site"),
        }
