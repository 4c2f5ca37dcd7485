"""A program that installs conda-forge's PostgreSQL: `python -m storage.embedded_download MAJOR PREFIX`.

It leaves a file named `complete` in the prefix, or prints why not.
"""

import asyncio
import fcntl
import sys
import tempfile
from pathlib import Path

import rattler


async def install(major: str, prefix: Path) -> None:
    prefix.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / "complete").exists():
            return
        with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
            records = await rattler.solve(
                ["conda-forge"],
                [f"postgresql {major}.*"],
                gateway=rattler.Gateway(cache_dir=Path(downloads, "index"), show_progress=True),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=True)
        (prefix / "complete").touch()


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # rattler's errors share no base class
        print(error)
        sys.exit(1)
