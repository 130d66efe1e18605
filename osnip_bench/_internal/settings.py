"""What all the cells of a run share."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from .errors import InputError
from .options import Options
from .private_data import is_private

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_OUT = Path("results/runs")

READING_OPTIONS = ("column", "encoding", "sheet", "delimiter", "roles", "reader")
FILE_OPTIONS = (*READING_OPTIONS, "secrets", "secrets_column", "id_column")
"""What decides the prompts that `data` gives. A record's data names those that were set."""

SWEPT = {"seed": ("from 0 up", "1+2+3"), "sends": ("from 1 to 100", "1+10")}
"""The settings that a run may be repeated under, each with its range and an example."""
SERVER_OPTIONS = ("server", "server_model", "server_requests", "server_timeout", "allow_cleartext")
# Narrow, so that every parser finds the same host in it.
_SERVER_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/[\w.~%:/=+-]*)?", re.ASCII)

Precision = Literal["float32", "bfloat16", "float16"]


def is_folder_name(model: str) -> bool:
    """Tell whether a model's name can only mean a folder, and not a model on the Hub."""
    return model.startswith((".", "/", "~")) or model.count("/") > 1 or Path(model).is_dir()


def split_revision(model: str) -> tuple[str, str | None]:
    """Split `NAME@REVISION` into its two parts. A folder keeps its whole name, and no Hub id holds an @."""
    name, at, revision = model.partition("@")
    if not at or os.path.isdir(os.path.expanduser(model)):  # noqa: PTH111, PTH112 (pathlib raises on long or odd text)
        return model, None
    if not name or is_folder_name(name):
        raise InputError(f"There is no model folder {model}. Only a model on the Hub takes @REVISION.")
    if not re.fullmatch(r"\w[\w./+-]*", revision) or ".." in revision:
        raise InputError(f"'{model}' names no revision. After the @, give a commit, a tag or a branch.")
    return name, revision


def default_data_dir() -> Path | None:
    folder = os.environ.get("OSNIP_BENCH_DATA")
    return Path(folder) if folder else None


def _is_plain_url(url: str) -> bool:
    try:
        return bool(_SERVER_URL.fullmatch(url)) and urlsplit(url).port != 0
    except ValueError:
        return False


class TextSettings(Options):
    """The flags that say where the text is and how to read it, which `run` and `train` share."""

    data: str | Path = "builtin"
    """The prompts: builtin, builtin-chats, alpaca, composite, a file, or hf:OWNER/NAME[@REV][:CONFIG[:SPLIT]]."""
    column: str | None = None
    """The column or field of the file that holds the prompts. Dots lead into nested fields."""
    reader: str | None = None
    """FILE.py:NAME, your function from a row of the file to its prompts."""
    encoding: str | None = None
    """The file's encoding, if it is not Unicode."""
    sheet: str | None = None
    """The workbook's sheet, if several could hold the prompts."""
    delimiter: str | None = None
    """The table's delimiter: a character, or tab (default: what its header shows)."""
    roles: str | None = None
    """Read only these positions of a chat log: system, user, assistant, tool-call, tool-result, other."""
    data_dir: Path | None = Field(default_factory=default_data_dir)
    """A local mirror of the Hub's datasets (default: OSNIP_BENCH_DATA, else the Hub)."""

    @property
    def is_private(self) -> bool:
        """Whether the prompts are the user's own."""
        return is_private(self.data)


class Settings(TextSettings):
    """The flags of `osnip-bench run`, which are also the keywords of `osnip_bench.run`."""

    id_column: str | None = None
    """The column or field that holds your own id of each prompt, for the records and `report --leaks`."""
    by: str | None = None
    """Split the tables by this column or field of the file, such as language."""
    secrets: Literal["auto", "none"] | None = None
    """Also mark e-mail addresses, phone, card and account numbers and keys by pattern (default: auto on your data)."""
    secrets_column: str | None = None
    """The column or field that marks each prompt's secrets (default: secrets, or another tool's name for it)."""
    public_data: str | Path = "public"
    """The text that an attacker may learn from: public, alpaca, a file, or hf:OWNER/NAME."""
    stopwords: str | Path = "auto"
    """The words that are no content: auto (those of each prompt's language), english, nltk:LANGUAGE, or a file."""
    aim: Literal["prompt", "secrets"] | None = None
    """Judge each defense by how it hides the whole prompt, or the marked secrets (default: its own aim)."""
    scorer: tuple[Any, ...] = Field(default=(), exclude=True, repr=False)
    """Also judge what each attack read: fact, inferred, or FILE.py:Class. Repeat it for several."""
    limit: PositiveInt | None = None
    """Take a seeded sample of this many prompts or conversations, and of each benchmark's samples."""
    seed: NonNegativeInt = 42
    """Decides the sample and the keys. With 1+2+3, `run` and `audit` repeat everything under each seed."""
    keys: PositiveInt | None = None
    """Draws of the defense for each prompt (default: 5 for composite, else 1)."""
    key_scope: Literal["prompt", "user"] = "prompt"
    """Renew the secret for each prompt, or keep one for the run."""
    known: int = Field(default=64, ge=0, le=2000)
    """Under --key-scope user, the server knows this many public texts as the user's client sent them."""
    sends: int = Field(default=1, ge=1, le=100)
    """Send each prompt this often, under one secret and with fresh noise. With 1+10, `run` measures both."""
    batch_size: PositiveInt | None = None
    """Samples worked on at once (default: each attack's or benchmark's own). Results do not depend on it."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    dtype: Literal["auto", Precision] = "auto"
    """The served model's precision. auto is the fastest that the hardware does natively."""
    wire_dtype: Precision | None = None
    """The precision of the vectors that are sent (default: the model's stored one)."""
    server: str | None = Field(default=None, repr=False)
    """An OpenAI-compatible server that answers the benchmarks, such as http://127.0.0.1:8000/v1. Its key comes from
    OSNIP_BENCH_SERVER_KEY."""
    server_model: str | None = None
    """The server's name for the model (default: that of --model). For text, it may be any model."""
    server_api: Literal["chat", "completions"] | None = None
    """How the server is asked (default: chat, unless a defense sends vectors or the model has no chat template)."""
    server_version: str | None = None
    """Your word that the server is unchanged: its records of the same version are reused. Without one, none is."""
    server_requests: PositiveInt = 4
    """The most requests to the server side by side."""
    server_timeout: PositiveFloat = 120
    """The seconds that one try of a request may wait for the server."""
    allow_cleartext: bool = False
    """Let your own text go unprotected to another machine: a server, a defense's service, or a Ray cluster. Loopback
    needs no consent, even if what listens there forwards the text."""
    out: Path | None = DEFAULT_OUT
    """The folder for the records."""
    force: bool = False
    """Run cells again even if their records exist."""
    save_samples: bool = False
    """Store each prompt, what was sent and what was recovered, in the records."""

    @field_validator(*SWEPT, mode="before")
    @classmethod
    def _require_one_value(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, list | tuple | range) or (isinstance(value, str) and "+" in value):
            noun = "seed" if info.field_name == "seed" else "number"
            raise ValueError(f"this command takes one {noun}. Only `run` and `audit` take several")
        return value

    @field_validator("scorer", mode="before")
    @classmethod
    def _take_one_or_several(cls, scorers: Any) -> Any:
        return scorers if isinstance(scorers, list | tuple) else () if scorers is None else (scorers,)

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        """Not a field's validator, whose error would quote the URL."""
        if self.server is not None and not _is_plain_url(self.server):
            raise ValueError(
                "--server takes a URL such as http://127.0.0.1:8000/v1, with no user, password, query or fragment. "
                "Put a key in OSNIP_BENCH_SERVER_KEY"
            )
        return self

    def file_options(self) -> dict[str, str]:
        """Return the flags that say how to read the file of prompts, as far as they are set."""
        return {name: value for name in FILE_OPTIONS if (value := getattr(self, name))}


def parse_sweep(name: str, value: Any) -> list[int]:
    """Read a setting of `SWEPT`: one number, a list of them, or several that are joined with +."""
    if isinstance(value, str):
        words: list[Any] = value.split("+")
    else:
        words = list(value) if isinstance(value, list | tuple | range) else [value]
    try:
        numbers = [getattr(Settings(**{name: word}), name) for word in words]
    except InputError:
        numbers = []
    if not numbers:
        bounds, example = SWEPT[name]
        raise InputError(f"{name}={value} is refused: give a whole number {bounds}, or several, such as {example}.")
    if len(set(numbers)) < len(numbers):
        raise InputError(f"{name}={value} is refused: a number that is given twice would count twice. Give each once.")
    return numbers
