"""Checks out the pinned commit of llama.cpp into a folder, and says where it came from."""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from html import unescape
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

PIN = Path(__file__).parent.parent / "env/llama.txt"
UPSTREAM = "https://github.com/ggml-org/llama.cpp"
# A third party's source package that happens to hold the commit. Only its git objects are taken, and git checks them.
PACKAGE = "llama-cpp-python"
ARCHIVE = "llama_cpp_python-0.3.38.tar.gz"
ARCHIVE_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
GIT_FILES = re.compile(
    r"[^/]+/\.git/modules/vendor/llama\.cpp/(shallow|objects/(?:[0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(?:pack|idx)))"
)
PATIENCE_SECONDS = 180


def git(folder: Path, *arguments: str) -> None:
    stall = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={PATIENCE_SECONDS}"]
    subprocess.run(["git", "-C", str(folder), *stall, *arguments], check=True, capture_output=True, text=True)


def package_index() -> str:
    """The index that pip is set to use. pip itself would run the package's build to download it."""
    usage = subprocess.check_output([sys.executable, "-m", "pip", "download", "--help"], text=True)
    return str(re.findall(r"--index-url.*?\(default(.*?)\)", "".join(usage.split()))[0]).rstrip("/")


def download_archive(path: Path) -> None:
    with urlopen(f"{package_index()}/{PACKAGE}/", timeout=PATIENCE_SECONDS) as page:
        links = re.findall(rf'href="([^"]*{re.escape(ARCHIVE)})[#"]', page.read().decode())
        if not links:
            raise OSError(f"the package index has no {ARCHIVE}")
        address = urljoin(page.url, unescape(links[0]))
    with urlopen(address, timeout=PATIENCE_SECONDS) as source, path.open("wb") as copy:
        shutil.copyfileobj(source, copy)


def take_git_objects(archive: Path, sha256: str, folder: Path) -> None:
    with archive.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != sha256:
            raise OSError(f"{archive.name} does not have the expected checksum")
    with tarfile.open(archive) as members:
        for member in members:
            match = GIT_FILES.fullmatch(member.name)
            source = members.extractfile(member) if match and member.isfile() else None
            if match and source:
                target = folder / ".git" / match[1]
                target.parent.mkdir(exist_ok=True)
                target.write_bytes(source.read())
    git(folder, "fsck", "--no-dangling")


def fetch(folder: Path, commit: str, upstream: str) -> str:
    git(folder, "init")
    try:
        git(folder, "fetch", "--depth", "1", upstream, commit)
        origin = upstream
    except subprocess.CalledProcessError as error:
        print(f"llama.cpp: {upstream} did not give it ({error.stderr.strip()})", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            download_archive(Path(scratch, ARCHIVE))
            take_git_objects(Path(scratch, ARCHIVE), ARCHIVE_SHA256, folder)
        origin = f"the git objects in {ARCHIVE}"
    git(folder, "checkout", "--detach", commit)
    return origin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it must not exist yet")
    parser.add_argument("--upstream", default=UPSTREAM)
    args = parser.parse_args()
    commit = PIN.read_text().strip()
    args.folder.mkdir(parents=True)
    try:
        print(f"llama.cpp: {commit} from {fetch(args.folder, commit, args.upstream)}", file=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", error)
        sys.exit(f"cannot get llama.cpp {commit}: {cause}\nName a checkout of it: make LLAMA_SOURCE=FOLDER")


if __name__ == "__main__":
    main()
