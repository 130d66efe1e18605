"""Whether each model is on disk, or can be fetched. Nothing is downloaded."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .finding import Finding, Status, cause

TIMEOUT_SECONDS = 5
BUILT_IN = {
    "google-bert/bert-base-uncased": "cape",
    "openai-community/gpt2": "the lexicon of word-level defenses",
    "FacebookAI/roberta-large": "cnn_dailymail",
}
"""The models that built-in plug-ins load. Other runs do without them, so lacking one is a warning."""
_OFFLINE_REMEDY = "Or run `hf download {}` on a connected machine, and copy its cache of models here."


def availability(names: Sequence[str]) -> Iterator[Finding]:
    from .._internal.settings import DEFAULT_MODEL

    hub = _Hub()
    for name, use in ({DEFAULT_MODEL: "default"} | BUILT_IN | dict.fromkeys(names, "--model")).items():
        detail, remedy = _local(name) if _is_path(name) else hub.state(name)
        needed = name in names or (name == DEFAULT_MODEL and not names)
        status: Status = "ok" if not remedy else "problem" if needed else "warning"
        yield Finding(f"{name} ({use})", detail, status, remedy)


def _is_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).is_dir()


def _local(name: str) -> tuple[str, str]:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return "no such folder", "Check the path."
    if lacking := _lacking(folder):
        return f"a folder that lacks {lacking}", "Save the model and its tokenizer there with `save_pretrained`."
    return "a folder with configuration, tokenizer and weights", ""


def _lacking(folder: Path) -> str:
    def has(*names: str) -> bool:
        return any((folder / name).is_file() for name in names)

    weights = has("model.safetensors", "pytorch_model.bin")
    with suppress(OSError, ValueError, KeyError):
        shards = json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"].values()
        weights = weights or all(map(has, set(shards)))
    tokenizer = has("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model")
    parts = {"config.json": has("config.json"), "the tokenizer": tokenizer, "weights": weights}
    return " and ".join(part for part, present in parts.items() if not present)


class _Hub:
    def __init__(self) -> None:
        self.silence: str | None = None
        """Why the Hub gave no answer. It is not asked again, as each try could wait for the timeout."""

    def state(self, name: str) -> tuple[str, str]:
        """What was found, and the remedy if the model cannot be had."""
        from huggingface_hub import errors, try_to_load_from_cache, utils

        try:
            utils.validate_repo_id(name)
        except errors.HFValidationError:
            return "neither a folder nor a Hub id", "Give a folder, or an id such as owner/model."
        config = try_to_load_from_cache(name, "config.json")
        lacking = _lacking(Path(config).parent) if isinstance(config, str) else None
        if lacking == "":
            return "cached", ""
        detail, remedy = self._ask(name)
        return f"{f'cached without {lacking}' if lacking else 'not cached'}, {detail}", remedy

    def _ask(self, name: str) -> tuple[str, str]:
        from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

        if constants.HF_HUB_OFFLINE:
            return "offline (HF_HUB_OFFLINE is set)", f"Unset HF_HUB_OFFLINE. {_OFFLINE_REMEDY.format(name)}"
        if self.silence is None:
            try:
                get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=TIMEOUT_SECONDS)
                return "reachable", ""
            except errors.GatedRepoError:
                return "gated", "Ask for access on the model's page, then run `hf auth login` or set HF_TOKEN."
            except Exception as error:  # those of the network share no base class
                status = getattr(getattr(error, "response", None), "status_code", None)
                if status in (401, 403, 404):
                    return f"not found (HTTP {status})", "Check the name. For a private model, run `hf auth login`."
                self.silence = f"HTTP {status}" if status else cause(error)
        remedy = f"Check the network, the proxy and HF_ENDPOINT. {_OFFLINE_REMEDY.format(name)}"
        return f"offline ({constants.ENDPOINT}: {self.silence})", remedy
