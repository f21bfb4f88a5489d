"""Creates an environment of conda-forge's packages with py-rattler, on a machine that has no conda tool."""

import argparse
import asyncio
from pathlib import Path

from rattler import Subdir, VirtualPackage, install, solve


async def create(prefix: Path, specs: list[str], platform: Subdir) -> None:
    platforms = [platform, Subdir("noarch")]
    records = await solve(["conda-forge"], specs, platforms=platforms, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, platform=platform, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True)
    parser.add_argument("--file", type=Path, action="append", default=[], help="packages, one to a line")
    parser.add_argument("--platform", type=Subdir, default=Subdir.current())
    parser.add_argument("packages", nargs="*")
    args = parser.parse_args()
    listed = [line for file in args.file for line in file.read_text().splitlines() if not line.startswith("#")]
    asyncio.run(create(args.prefix, listed + args.packages, args.platform))


if __name__ == "__main__":
    main()
