"""Packs an installed kvsift with all else that measure.py needs on a machine with no network."""

import argparse
import re
import sys
import tarfile
from importlib.metadata import files
from pathlib import Path

TOOLS = Path(__file__).parent.parent
SCRIPTS = [
    "__init__.py",
    "random_model.py",
    "gguf_file.py",
    *(f"gpu_kit/{n}.py" for n in ("__init__", "measure", "report")),
]
MOST_BYTES = 50_000_000
UNUSED = re.compile(r"ggml/src/ggml-(?!cuda|cpu)[a-z0-9]+/|kvsift/(include|lib(64)?/(cmake|libkvsift\.so))|__pycache__")


def without_unused(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if UNUSED.search(member.name) else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("llama_source", type=Path)
    parser.add_argument("nvml_header", type=Path)
    parser.add_argument("archive", type=Path)
    args = parser.parse_args()
    members = {"kvsift": args.prefix, "ggml": args.llama_source / "ggml", "ggml/LICENSE": args.llama_source / "LICENSE"}
    members["nvml/nvml.h"] = args.nvml_header
    members |= {name: TOOLS / "gpu_kit" / name for name in ("measure", "CMakeLists.txt")}
    members |= {f"tools/{name}": TOOLS / name for name in SCRIPTS}
    # gguf imports yaml. Their Python alone suits any interpreter.
    for path in (path for package in ("gguf", "PyYAML") for path in files(package) or []):
        if path.parts[0] != ".." and (path.suffix == ".py" or path.name.startswith("LICENSE")):
            members[str(path)] = Path(str(path.locate()))
    with tarfile.open(args.archive, "w:xz") as archive:
        for name, source in members.items():
            archive.add(source, f"kvsift-gpu-kit/{name}", filter=without_unused)
    size = args.archive.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{args.archive} has {size:,} bytes, and may have {MOST_BYTES:,}. Build it with no LLAMA_FLAGS.")
    print(f"Wrote {args.archive} ({size / 1e6:.0f} MB). Unpack it beside the card, and run kvsift-gpu-kit/measure.")


if __name__ == "__main__":
    main()
