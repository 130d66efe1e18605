"""One text, followed through each defense, each attack and the model: Table 8 of the OSNIP paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.plugin_process import running_plugins
from .._internal.quoting import note_reading, said
from .._internal.settings import Settings
from ..data.prompt_sets import PromptSet
from ..data.prompts import Prompt, is_unicode
from ..plugins.client import Answer, Message
from ..records.schema import Flag, Record
from ..registry.calls import blaming
from ..registry.loading import label
from ..serving.remote import check_server, with_server_api
from .executor import Runner
from .plan import Plan


@dataclass
class Case:
    """What happened to the text under one defense. With a `fault`, it has no message or no answer."""

    records: list[Record] = field(default_factory=list)
    message: Message | None = None
    answer: Answer | None = None
    flags: list[Flag] = field(default_factory=list)
    """Why the answer may mislead."""
    fault: str | None = None


def follow(
    text: str, defenses: Sequence[str], attacks: Sequence[str], model: str | Path, new_tokens: int, **settings: Any
) -> list[Case]:
    """Return a case for each defense, the control first. Nothing is stored."""
    if not text.strip():
        raise InputError("The text is empty.")
    if not is_unicode(text):
        raise InputError("The text is not valid Unicode. Check the terminal's encoding.")
    prompts = PromptSet([Prompt(text)], {"name": "text", "count": 1})
    plan = Plan(defenses, attacks, (), Settings(**settings, out=None, save_samples=True), prompts)
    if new_tokens:
        check_server(plan.settings, own_text=True)
        plan.settings = with_server_api(plan.settings, plan.defenses)
    with running_plugins():
        note_reading(prompts)
        context = plan.context(model)
        records = plan.execute(context, Runner(plan.settings).run_all)
        cases = []
        for defense in context.defenses:
            case = Case([record for record in records if record.labels.defense == label(defense)])
            cases.append(case)
            try:
                client, fitted = context.client(defense), context.prompts[0].text
                with context.model.unwritten(f"The defense '{label(defense)}'"):
                    (case.message,) = context.wire(defense).send([fitted], 0)
                    case.flags = list(defense.flags([])) if new_tokens else []
                    with blaming("The model", "in answering"):
                        case.answer = client.generate([fitted], new_tokens)[0] if new_tokens else None
            except (PluginError, NotApplicable) as error:
                case.fault = f"{error}{said(error)}"
    return [case for case in cases if case.records]
