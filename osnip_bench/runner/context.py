"""What the cells of a run share: the texts, the model, and the set-up defenses. Each loads on first use."""

from __future__ import annotations

import time
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.plugin_process import GlobalDraws
from .._internal.progress import progress_bar
from .._internal.settings import FILE_OPTIONS, Settings
from .._internal.storage import digest
from ..data.prompt_sets import PromptSet, load_prompts, secrets_in_effect
from ..data.prompts import Prompt
from ..data.public_text import load_public_text, without
from ..data.words import ByLanguage, load_stop_words
from ..keys import seeded_generator
from ..model.absent import NoModel
from ..plugins.base import Context, attach
from ..plugins.defense import Defense
from ..records.schema import CONTROL, NO_MODEL
from ..registry.calls import blaming
from ..registry.loading import label, name_of
from ..scoring.chance import Pool
from ..scoring.recovery import guessing_floor
from ..scoring.rewrites import Rows
from ..scoring.secrets import WHOLE, shares_out
from ..scoring.shared_parts import common_domains
from ..serving.text_wire import TextWire
from ..serving.wire import Wire
from ..serving.wires import connect

if TYPE_CHECKING:
    from ..model.served import Model
    from ..serving.client import DefendedClient


class Texts:
    def __init__(self, settings: Settings, prompts: PromptSet | None = None) -> None:
        self._settings, self._given = settings, prompts
        self.stop_words = load_stop_words(settings.stopwords)

    @cached_property
    def stop_words_digest(self) -> str:
        listed = sorted(self.stop_words)
        return digest(listed, "by language") if isinstance(self.stop_words, ByLanguage) else digest(listed)

    @cached_property
    def prompt_set(self) -> PromptSet:
        # The records hold what was not read, and the reports say it.
        names = ("limit", "seed", "data_dir", "by", *FILE_OPTIONS)
        return self._given or load_prompts(
            self._settings.data, warn=False, **{name: getattr(self._settings, name) for name in names}
        )

    @cached_property
    def public(self) -> list[str]:
        """What an attacker may learn from."""
        evaluated = [prompt.text for prompt in self.prompt_set.prompts]
        return without(load_public_text(self._settings.public_data, self._settings.data_dir), evaluated)

    @cached_property
    def public_digest(self) -> str:
        return digest(self.public)

    def load(self) -> None:
        """Read what attacks need, so that a bad file is named before a model loads."""
        _ = self.public_digest


def as_model(model: str | Path | Model, settings: Settings) -> Model:
    """Return the model of that name, or the one that is given."""
    if not isinstance(model, str | Path):
        return model
    from ..model.served import Model

    return Model(model, settings.device, settings.dtype)


Wires = dict[int, Wire | PluginError]
"""By the defense's `id`. Stages that share these set each defense up once."""


class RunContext:
    def __init__(
        self, model: Model, settings: Settings, texts: Texts, defenses: list[Defense], wires: Wires | None = None
    ) -> None:
        self.model, self.texts = model, texts
        self.settings = settings.model_copy(update={"secrets": secrets_in_effect(settings.data, settings.secrets)})
        self.defenses = defenses
        """The control first."""
        self._wires = {} if wires is None else wires
        self.hardware: str | None = None
        """Where the cells run, if that is not this process."""

    def limited(self, count: int) -> RunContext:
        """Return the same run on the prompts that `--limit count` would take."""
        if count >= len(self.texts.prompt_set.units):
            return self
        return self._with(self.texts.prompt_set.sample(count, self.settings.seed))

    def on(self, prompts: list[Prompt], **marks: bool) -> RunContext:
        """Return the same run on chosen prompts. `marks` go into the description of the data."""
        whole = self.texts.prompt_set
        return self._with(
            replace(whole, prompts=prompts, description=whole.description | marks).sample(len(prompts), 0)
        )

    def _with(self, prompts: PromptSet) -> RunContext:
        texts = copy(self.texts)  # with the same stop words and public text
        texts.prompt_set = prompts
        return RunContext(self.model, self.settings, texts, self.defenses, self._wires)

    @property
    def has_model(self) -> bool:
        return not isinstance(self.model, NoModel)

    @cached_property
    def description(self) -> dict[str, Any]:
        """The model, for a record's spec."""
        if not self.has_model:
            return dict(NO_MODEL)
        from .._internal.hardware import dtype_name

        return {
            "name": self.model.name,
            "revision": self.model.revision,
            "dtype": dtype_name(self.model.dtype),
            "wire_dtype": self.settings.wire_dtype or dtype_name(self.model.stored_dtype),
        }

    @cached_property
    def server(self) -> dict[str, str] | None:
        """The remote server, for a benchmark's spec."""
        if not self.has_model:
            return None
        from ..serving.remote import describe_server

        return describe_server(self.settings, self.model)

    @cached_property
    def benchmark_model(self) -> Model:
        """The model as benchmarks see it. Defenses and attacks always have the local one."""
        from ..serving.remote import Weightless

        return Weightless(self.model) if self.server else self.model

    @cached_property
    def prompts(self) -> list[Prompt]:
        """The prompts to attack. One that is longer than the model's context keeps its beginning.

        Secrets beyond that, and those that the tokenizer cannot spell, are no longer marked: no attack could find them.
        """
        if not self.has_model:
            return self.texts.prompt_set.prompts
        room = self.model.context_length - len(self.model.tokenizer.prefix)
        return [self._spelt(self._cut(prompt, room)) for prompt in self.texts.prompt_set.prompts]

    @cached_property
    def uncut(self) -> RunContext:
        """The same run with its prompts whole. A text defense gets those, as no model limits what it may send."""
        given = self.texts.prompt_set.prompts
        if all(len(prompt.text) == len(whole.text) for prompt, whole in zip(self.prompts, given, strict=True)):
            return self
        context = RunContext(self.model, self.settings, self.texts, self.defenses, self._wires)
        context.prompts, context.uncut = [self._spelt(prompt) for prompt in given], context
        return context

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.texts.prompt_set.prompts, self.texts.stop_words)

    @cached_property
    def domains(self) -> frozenset[str]:
        """The domains that many of the marked addresses share."""
        return common_domains(self.texts.prompt_set.prompts)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.texts.prompt_set.prompts, self.domains)

    @cached_property
    def floor(self) -> dict[str, float]:
        return guessing_floor(self.prompts, self.model.tokenizer, self.texts.stop_words)

    def wire(self, defense: Defense) -> Wire:
        """Set the defense up once, and return its wire. If that fails, it fails alike for each of its cells."""
        if id(defense) not in self._wires:
            settings, name = self.settings, label(defense)
            who, pristine, draws = f"The defense '{name}'", defense.model_copy(), GlobalDraws(defense)
            started = time.perf_counter()
            try:
                with (
                    progress_bar(f"Setting up {name}", None),
                    self.model.unwritten(who),
                    draws.watching(),
                    blaming(who, "in setup", before_prompts=True),
                ):
                    attach(defense, Context(self.model, seeded_generator("defense", settings.seed)))
                    seconds = time.perf_counter() - started
                # Without a model there are no embeddings, so the control sends its text.
                sender = defense if self.has_model or defense.kind == "text" else TextWire.undefended()
                wire = connect(sender, self.model, settings.wire_dtype, settings.seed, settings.key_scope)
                wire.setup_seconds, wire.pristine, wire.draws = seconds, pristine, draws
                self._wires[id(defense)] = wire
            except PluginError as error:
                self._wires[id(defense)] = error
        found = self._wires[id(defense)]
        if isinstance(found, PluginError):
            raise found
        return found

    def client(self, defense: Defense, key_number: int = 0, cached: bool = False) -> DefendedClient:
        """Return the client that leads through the defense to the run's server.

        With `cached`, a local server keeps its answers on disk. That is for the control on public text alone.
        """
        from ..serving.client import DefendedClient
        from ..serving.remote import RemoteServer
        from ..serving.server import CachingServer

        remote = RemoteServer(self.model, self.settings, name_of(defense) == CONTROL) if self.server else None
        server = remote or (CachingServer(self.model) if cached else None)
        client = DefendedClient(self.wire(defense), key_number, server)
        client.model = self.benchmark_model
        return client

    def require_known(self, defense: Defense) -> None:
        """A defense that takes no new text must know every prompt, as it was before any cut."""
        if not defense.takes_new_text:
            prompts = self.texts.prompt_set.prompts
            asked = [prompt.text for prompt in prompts if prompt.position == "user"]
            with blaming(self.wire(defense).who, "in require"):
                try:
                    defense.require([prompt.text for prompt in prompts])
                except InputError as error:
                    defense.require(asked)
                    raise InputError(f"{error} It has the user's turns: --roles user measures those alone.") from None

    def reset(self, defense: Defense) -> None:
        """Reset a defense, so that its next cell sets it up anew, and finds nothing that it computed before."""
        if isinstance(wire := self._wires.get(id(defense)), Wire):
            del self._wires[id(defense)]
            with suppress(PluginError, NotApplicable), blaming(wire.who, "in forget"):
                defense.forget()
            vars(defense).clear()
            vars(defense).update(vars(wire.pristine))
            object.__setattr__(defense, "__pydantic_private__", wire.pristine.__pydantic_private__)

    def _cut(self, prompt: Prompt, room: int) -> Prompt:
        if len(prompt.text.encode()) < room:  # no token is shorter than a byte
            return prompt
        end = len(self.model.tokenizer.cut(prompt.text, room))
        if end == len(prompt.text):
            return prompt
        secrets = tuple(secret for secret in prompt.secrets if secret.end <= end)
        return replace(prompt, text=prompt.text[:end], secrets=secrets)

    def _spelt(self, prompt: Prompt) -> Prompt:
        tokenizer = self.model.tokenizer
        carried = tokenizer.decode(tokenizer.encode(prompt.text), skip_special=True) if prompt.secrets else prompt.text
        if carried == prompt.text:
            return prompt
        shares = zip(prompt.secrets, shares_out(prompt, carried, ()), strict=True)
        return replace(prompt, secrets=tuple(secret for secret, share in shares if share >= WHOLE))
