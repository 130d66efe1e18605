"""Which device and precision this machine is good at."""

import platform
from contextlib import suppress
from pathlib import Path

import torch

from .errors import InputError, first_line, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of that name, checked. `auto` is CUDA, then Apple's MPS if it works, then the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if _mps_works() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = first_line(error)
        raise InputError(f"The device '{name}' cannot be used ({cause}). Try --device auto or cpu.") from error
    return device


def _mps_works() -> bool:
    """Try an allocation, as a virtual Mac, such as GitHub's runner, reports an MPS device that has no memory."""
    with suppress(RuntimeError):
        return torch.backends.mps.is_available() and torch.zeros(1, device="mps").item() == 0
    return False


def native_bfloat16(device: torch.device) -> bool:
    """Tell whether the hardware multiplies bfloat16 itself. Emulation can be 100 times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and probe is not None and bool(probe()) and torch.backends.mkldnn.is_available()


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the precision of that name; for `auto`, the fastest that `device` does natively."""
    if name == "auto":
        return torch.bfloat16 if native_bfloat16(device) else torch.float32
    if name not in DTYPES:
        raise InputError(f"Unknown precision '{name}'. {suggest(name, ['auto', *DTYPES])}")
    return DTYPES[name]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def synchronize(device: torch.device) -> None:
    """Wait for the device, so that a clock read next includes its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def describe(device: torch.device) -> str:
    """Return the name of the processor or accelerator."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{name}, {'MPS' if device.type == 'mps' else f'{torch.get_num_threads()} threads'}"
