"""The prompts that a run attacks: `builtin`, `alpaca`, `composite`, or a file."""

from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..storage import digest
from .corpora import Corpora, Passage, seeded_sample
from .files import read_prompts
from .prompts import Prompt

NAMES = ("builtin", "alpaca", "composite")
_SIZES = {"alpaca": 1000, "composite": 200}
_COMPOSITE_KEYS = 5


@dataclass(frozen=True)
class PromptSet:
    prompts: list[Prompt]
    description: dict[str, Any]
    """For the record: the name, the count and a hash of the contents. It holds no text."""
    keys: int = 1
    """How many keys the data's protocol draws for each prompt."""

    def sample(self, limit: int | None, seed: int, default: int | None = None) -> "PromptSet":
        """A seeded sample of `limit` prompts, or else of `default`, or else all."""
        prompts = seeded_sample(self.prompts, limit or default, seed, lambda prompt: prompt.text)
        content = digest([(prompt.text, list(map(astuple, prompt.secrets))) for prompt in prompts])
        description = self.description | {"limit": limit, "count": len(prompts), "content": content}
        if any(prompt.source for prompt in prompts):
            description["mix"] = dict(Counter(prompt.source for prompt in prompts))
        return PromptSet(prompts, description, self.keys)


def load_prompts(
    data: str | Path = "builtin",
    *,
    limit: int | None = None,
    seed: int = 42,
    data_dir: str | Path | None = None,
    column: str | None = None,
    encoding: str | None = None,
) -> PromptSet:
    """`limit` takes a seeded sample. Without it, `alpaca` has 1,000 prompts and `composite` 200, as in the paper."""
    description: dict[str, Any] = {"name": str(data)}
    if data in NAMES and (column or encoding):
        raise InputError(f"--column and --encoding describe a file, and '{data}' is none.")
    if isinstance(data, str) and data in _SIZES:
        corpora = Corpora(None if data_dir is None else Path(data_dir))
        passages = corpora.alpaca("evaluation") if data == "alpaca" else _composite(corpora, seed)
        pool = [
            Prompt(passage.prompt, source=passage.source) for passage in passages if 20 <= len(passage.prompt) <= 512
        ]
        description["partial"] = corpora.partial
    else:
        path = Path(__file__).with_name("builtin.jsonl") if data == "builtin" else Path(data).expanduser()
        if not path.exists() and not path.suffix:
            raise InputError(f"'{data}' is neither a file nor a known dataset. {suggest(str(data), NAMES)}")
        pool = read_prompts(path, column, encoding)
        description |= {name: value for name, value in (("column", column), ("encoding", encoding)) if value}
    if not pool:
        raise InputError(f"'{data}' has no held-out prompt of 20 to 512 characters.")
    everything = PromptSet(pool, description, _COMPOSITE_KEYS if data == "composite" else 1)
    return everything.sample(limit, seed, _SIZES.get(data) if isinstance(data, str) else None)


def _composite(corpora: Corpora, seed: int) -> list[Passage]:
    """The paper's pool (C.2), but of the held-out parts alone."""
    wikitext = seeded_sample(corpora.wikitext(), 150_000, seed, lambda passage: passage.prompt)
    pool = corpora.alpaca("evaluation") + corpora.science("evaluation") + wikitext
    return seeded_sample(pool, 300_000, seed, lambda passage: passage.prompt)
