"""The device, precision and search engine that `auto` picks here, and why."""

import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from .finding import Finding


def hardware() -> Iterator[Finding]:
    import torch

    from .._internal.errors import InputError
    from .._internal.hardware import describe, dtype_name, native_bfloat16, pick_device, pick_dtype
    from ..search.engine import pick_engine

    try:
        device = pick_device()
    except InputError as error:
        yield Finding("device", str(error), "problem", "Match torch's build to the driver, or give --device cpu.")
        return
    found = f"{device.type} ({describe(device)})"
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        remedy = "To use the GPU, install a CUDA build of torch that fits the driver, and check CUDA_VISIBLE_DEVICES."
        yield Finding("device", f"{found}: torch {torch.__version__} sees no GPU, despite a driver", "warning", remedy)
    else:
        yield Finding("device", found)

    native = native_bfloat16(device)
    precision = dtype_name(pick_dtype("auto", device))
    yield Finding("precision", f"{precision}, as bfloat16 is {'native' if native else 'not native'} here")

    engine = pick_engine("auto", device).name
    if engine.startswith("faiss"):
        yield Finding("search engine", f"{engine}, as FAISS is installed and bfloat16 is not native")
    elif native:
        yield Finding("search engine", f"{engine}, as native bfloat16 is faster than FAISS")
    elif sys.platform != "linux":
        yield Finding("search engine", f"{engine}, as FAISS beside torch is safe on Linux only")
    elif not find_spec("faiss"):
        yield Finding("search engine", f"{engine}, as FAISS is not installed")
    elif device.type == "cpu":
        remedy = "Run `pip install --force-reinstall --no-deps faiss-cpu`. The answers are the same without it."
        yield Finding("search engine", f"{engine}, as FAISS is installed but fails to load", "warning", remedy)
    else:
        yield Finding("search engine", f"{engine}, as this FAISS cannot search on {device.type}")
