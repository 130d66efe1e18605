"""One thing that was examined."""

import os
import re
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "problem"]
_CREDENTIALS = re.compile(r"\bhf_(?:oauth_)?[A-Za-z0-9]{20,}[\w.-]*|(?<=://)[^/\s]+(?=@)|(?<=Bearer )\S+")
_SHORTEST_TOKEN = 8


@dataclass
class Finding:
    """People paste these into bug reports, so tokens and the passwords in addresses are taken out."""

    subject: str
    detail: str
    status: Status = "ok"
    remedy: str = ""

    def __post_init__(self) -> None:
        self.subject, self.detail, self.remedy = map(_without_credentials, (self.subject, self.detail, self.remedy))


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].removesuffix(":")


def _without_credentials(text: str) -> str:
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if len(token := os.environ.get(name, "").strip()) >= _SHORTEST_TOKEN:
            text = text.replace(token, "***")
    return _CREDENTIALS.sub("***", text)
