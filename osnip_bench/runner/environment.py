"""Where and when a record was made. It names no user, host or path."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import torch

from .. import __version__
from ..hardware import describe


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "osnip_bench": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "transformers": version("transformers"),
        "system": platform.system(),
        "device": device.type,
        "hardware": describe(device),
    }
