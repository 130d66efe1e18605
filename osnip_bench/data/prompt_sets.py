"""The prompts that a run attacks: `builtin`, `alpaca`, `composite`, a file or a Hub dataset."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, suggest
from .._internal.flag import Flag
from .._internal.private_data import is_private
from .._internal.settings import FILE_OPTIONS
from .._internal.storage import digest
from .corpora import Corpora, Passage, seeded_sample
from .hub import is_hub_name
from .prompts import Prompt, type_key
from .readers import BUILTIN, read_prompts
from .readers.chats import roles_in_effect
from .readers.conversation_marks import with_shared_patterns

NAMES = ("builtin", "builtin-chats", "alpaca", "composite")
_SIZES = {"alpaca": 1000, "composite": 200}
_COMPOSITE_KEYS = 5


@dataclass(frozen=True)
class PromptSet:
    """Holds the prompts of a run, and what its records say about them."""

    prompts: list[Prompt]
    description: dict[str, Any]
    """For the record: the name, the count and a hash of the contents. It holds no text."""
    keys: int = 1
    """How many keys the data's protocol draws for each prompt."""
    flags: list[Flag] = field(default_factory=list)
    """What the readers could not read or score, in the whole file. Each blocks a pass."""

    @cached_property
    def units(self) -> list[list[Prompt]]:
        """Group the prompts as they are sampled: each conversation's together, and each plain one alone."""
        units: dict[int, list[Prompt]] = {}
        for number, prompt in enumerate(self.prompts):
            units.setdefault(id(prompt.conversation) if prompt.conversation else -number, []).append(prompt)
        return list(units.values())

    def sample(self, limit: int | None, seed: int, default: int | None = None) -> "PromptSet":
        """Return a seeded sample of `limit` prompts, or else of `default`, or else all. A conversation is one."""
        chosen = seeded_sample(self.units, limit or default, seed, lambda unit: unit_of(unit[0]))
        prompts = [prompt for unit in chosen for prompt in unit]
        content = digest(list(map(_content, prompts)))
        description = self.description | {"limit": limit, "count": len(prompts), "content": content}
        if any(prompt.conversation for prompt in prompts):
            description["conversations"] = len(chosen)
        if any(prompt.source for prompt in prompts):
            description["mix"] = dict(Counter(prompt.source for prompt in prompts))
        return replace(self, prompts=prompts, description=description)


def unit_of(prompt: Prompt) -> str:
    """Give what is equal for the prompts that are one draw from the data: a text, or a whole conversation."""
    return prompt.conversation.digest if prompt.conversation else prompt.text


def _content(prompt: Prompt) -> tuple[object, ...]:
    marked: tuple[object, ...] = (prompt.text, list(map(astuple, prompt.secrets)))
    marked += (prompt.conversation.digest, prompt.part) if prompt.conversation else ()
    return (*marked, prompt.unplaced) if prompt.unplaced else marked


def secrets_in_effect(data: str | Path, secrets: str | None) -> str | None:
    """Give what a record says of `--secrets`: `auto` or `none` on a user's data, and on built-in data only `auto`."""
    if secrets not in (None, "auto", "none"):
        raise InputError(f"--secrets {secrets} is unknown. Write --secrets auto or --secrets none.")
    if is_private(data):
        return secrets or "auto"
    return "auto" if secrets == "auto" else None


def load_prompts(
    data: str | Path = "builtin",
    *,
    limit: int | None = None,
    seed: int = 42,
    data_dir: str | Path | None = None,
    secrets: str | None = None,
    by: str | None = None,
    warn: bool = True,
    **reading: str | None,
) -> PromptSet:
    """Load the prompts of a built-in set, a file or a Hub dataset.

    `limit` takes a seeded sample. Without it, `alpaca` has 1,000 prompts and `composite` 200, as in the paper.
    `reading` takes the flags that describe a file: `column`, `encoding`, `sheet`, `delimiter`, `roles`, `reader`,
    `id_column` and `secrets_column`.

    On your own data, secrets are marked by pattern too, unless `secrets="none"`. `by` names the column that fills each
    prompt's `fields`. What was not read is in the result's `flags`, and is also logged unless `warn` is false.
    """
    for name in reading.keys() - FILE_OPTIONS:
        raise TypeError(f"load_prompts() has no keyword '{name}'. {suggest(name, FILE_OPTIONS)}")
    given: dict[str, Any] = {name: value for name, value in reading.items() if value}
    roles = given.pop("roles", None)
    if data in NAMES and data != "builtin-chats" and roles not in (None, "user"):
        raise InputError(f"'{data}' holds no conversations, so --roles has nothing to choose from. Drop it.")
    if data in NAMES and given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} describes a file, and '{data}' is none. Drop it.")
    description = {"name": str(data)} | given
    if secrets := secrets_in_effect(data, secrets):
        description["secrets"] = secrets
    mirror = None if data_dir is None else Path(data_dir)
    flags: list[Flag] = []
    if isinstance(data, str) and data in _SIZES:
        if by and by != "source":
            raise InputError(f"'{data}' has no column '{by}'. Write --by source, which is its only one, or drop --by.")
        corpora = Corpora(mirror)
        passages = corpora.alpaca("evaluation") if data == "alpaca" else _composite(corpora, seed)
        pool = [
            Prompt(passage.prompt, source=passage.source, fields={by: passage.source} if by else None)
            for passage in passages
            if 20 <= len(passage.prompt) <= 512
        ]
        description["partial"] = corpora.partial
    else:
        path = BUILTIN.with_stem(str(data)) if data in NAMES else Path(data).expanduser()
        if not is_hub_name(data) and not path.exists() and not path.suffix:
            raise InputError(f"'{data}' is neither a file nor a known dataset. {suggest(str(data), NAMES)}")
        given |= {"id_column": "id"} if data == "builtin-chats" else {}
        given |= {"data_dir": mirror, "by": by, "roles": roles, "patterns": secrets == "auto"}
        pool = read_prompts(data if is_hub_name(data) else path, flags, warn, **given)
        if any(prompt.conversation for prompt in pool):
            description["roles"] = roles_in_effect(roles)
    if not pool:
        raise InputError(f"'{data}' has no held-out prompt of 20 to 512 characters.")
    everything = PromptSet(pool, description, _COMPOSITE_KEYS if data == "composite" else 1, flags)
    chosen = everything.sample(limit, seed, _SIZES.get(data) if isinstance(data, str) else None)
    marked = chain.from_iterable(map(with_shared_patterns, chosen.units)) if secrets == "auto" else chosen.prompts
    spellings = _spellings(pool)
    prompts = [_respelt(prompt, spellings) for prompt in marked]
    if prompts == chosen.prompts:
        return chosen
    return replace(chosen, prompts=prompts).sample(limit, seed)  # which keeps them all, and hashes the new marks


def _spellings(prompts: Iterable[Prompt]) -> dict[str, str]:
    """Choose one spelling for each of the data's types: the first by code point, whatever the order of the rows."""
    kinds: set[str] = set()
    for prompt in prompts:
        kinds.update((secret.type for secret in prompt.secrets), (kind for _, kind in prompt.unplaced))
    return {type_key(kind): kind for kind in sorted(map(str.strip, kinds), reverse=True)}


def _respelt(prompt: Prompt, spellings: Mapping[str, str]) -> Prompt:
    """Give each mark its type's one spelling. Marks that differed only in that become one."""
    if not prompt.secrets and not prompt.unplaced:
        return prompt
    secrets = (replace(secret, type=spellings.get(type_key(secret.type), secret.type)) for secret in prompt.secrets)
    unplaced = ((value, spellings[type_key(kind)]) for value, kind in prompt.unplaced)
    return replace(prompt, secrets=tuple(dict.fromkeys(secrets)), unplaced=tuple(dict.fromkeys(unplaced)))


def _composite(corpora: Corpora, seed: int) -> list[Passage]:
    """Return the paper's pool (C.2), but of the held-out parts alone."""
    wikitext = seeded_sample(corpora.wikitext(), 150_000, seed, lambda passage: passage.prompt)
    pool = corpora.alpaca("evaluation") + corpora.science("evaluation") + wikitext
    return seeded_sample(pool, 300_000, seed, lambda passage: passage.prompt)
