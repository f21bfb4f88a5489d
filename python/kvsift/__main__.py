"""The `kvsift` command: it hands over to the native program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/kvsift", ["kvsift", *sys.argv[1:]])


if __name__ == "__main__":
    main()
