"""The caches and the data mirror."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .finding import Finding

LITTLE_SPACE = 2e9


def caches() -> Iterator[Finding]:
    from .._internal.storage import cache_folder

    yield _cache("tables and datasets", cache_folder(), "OSNIP_BENCH_CACHE", needs_writing=True)

    from huggingface_hub import constants

    # A shared cache of models is often read-only, and serves well once it is filled.
    yield _cache("models", Path(constants.HF_HUB_CACHE), "HF_HUB_CACHE", needs_writing=False)


def mirror(data_dir: str | None) -> Iterator[Finding]:
    from .._internal.settings import default_data_dir

    folder = Path(data_dir).expanduser() if data_dir else default_data_dir()
    if folder is None:
        yield Finding("mirror", "none, so datasets come from the Hub (the built-in prompts need neither)")
    elif splits := list(folder.glob("*/*/*.jsonl.gz")):
        yield Finding("mirror", f"{folder}, {len(splits)} splits, {_size(folder)} (`osnip-bench data` checks each)")
    else:
        remedy = f"Fill it with `osnip-bench data --write {folder}`, or leave out --data-dir and OSNIP_BENCH_DATA."
        fault = "holds no dataset" if folder.is_dir() else "is not a folder"
        yield Finding("mirror", f"{folder} {fault}", "problem", remedy)


def _cache(subject: str, folder: Path, variable: str, needs_writing: bool) -> Finding:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        detail, remedy = f"{folder} is not writable ({error.strerror})", f"Set {variable} to a folder of your own."
        return Finding(subject, detail, "problem" if needs_writing else "warning", remedy)
    free = shutil.disk_usage(nearest).free
    detail = f"{folder}, {_size(folder)}, writable, {_bytes(free)} free"
    if free < LITTLE_SPACE:
        return Finding(subject, detail, "warning", f"Free some space, or set {variable} to a folder on a larger disk.")
    return Finding(subject, detail)


def _size(folder: Path) -> str:
    """Links are not followed, as the Hub's cache links to each of its files."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a run may be replacing it
                total += Path(parent, name).lstat().st_size
    return _bytes(total)


def _bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
