"""`--attack auto`: trials of the attacks, cheapest first, and then the best at each rate on many prompts."""

import logging
import sys
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, field

from .._internal.errors import InputError
from .._internal.storage import digest
from ..data.prompts import Prompt
from ..plugins.attack import ACCESS_LEVELS, Attack
from ..plugins.defense import Defense, SplitDefense
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import Record
from ..registry import loading
from ..registry.arguments import Auto
from ..registry.calls import ask, blaming
from ..registry.entry_points import installed, is_built_in
from ..registry.source import code_identity
from ..scoring.worst import BROKEN, HIDDEN, LOW, worst
from ..serving.wires import wire_type
from .attack_cell import AttackCell
from .benchmark_cell import BenchmarkCell, BenchmarkData
from .cell import Cell
from .context import RunContext
from .identifying_cell import IdentifyingCell
from .routes import check_plugins

RunAll = Callable[[Sequence[Cell]], list[Record]]
FEW_PROMPTS, SCREENED_WORK = 4, 5_000
"""An entrant that would spend more searches than that on the trial's prompts meets the shortest few first."""
HOPELESS = 0.1
"""It is then dropped unless, at some rate, it gets this much and more than any earlier entrant did on those few."""
LEAD = 0.02
"""An attack that gets this many more of the secrets than the best at words also runs on the larger sample."""
REWRITTEN = 0.1
"""A text defense that changes fewer of the unmarked words leaves a language model nothing to restore."""
KEPT_PROMPTS = 48
CONTESTED = ("leaked", "secret", "exposed")

log = logging.getLogger(__name__)


@dataclass
class Entrants:
    """The attacks of a contest, in their cheap settings."""

    attacks: list[Attack] = field(default_factory=list)
    unloaded: list[str] = field(default_factory=list)
    """The names of those that are installed and cannot be loaded."""


def contestants(options: Auto) -> Entrants:
    """Every registered attack, up to the access level. A broken outside one is left out, which blocks a pass."""
    allowed, entrants = ACCESS_LEVELS[: ACCESS_LEVELS.index(options.access) + 1], Entrants()
    for name in installed("attack"):
        try:
            kind = loading.find("attack", name)
        except InputError as error:
            # Without a built-in attack, or with a guess at which of two is meant, a defense would look too good.
            point, *rivals = installed("attack")[name]
            if rivals or is_built_in(point):
                raise
            log.warning("auto LEAVES OUT the attack '%s', so a defense may look safer than it is. %s", name, error)
            entrants.unloaded.append(name)
            continue
        with blaming(f"The attack '{name}'", "in trials"):
            trials = kind.trials()
        if not trials:
            log.warning("auto leaves out the attack '%s', which offers no setting to try.", name)
        entrants.attacks += [attack for attack in trials if attack.required_access() in allowed]
    entrants.attacks.sort(key=lambda attack: allowed.index(attack.required_access()))
    return entrants


def run_contest(options: Auto, entrants: Entrants, context: RunContext, run_all: RunAll) -> list[Record]:
    """The control faces only the finalists, unless it is the only defense.

    Guesses are never merged token by token: no attacker knows which of them were right.
    """
    check_plugins(entrants.attacks, context.settings)
    control, *contested = context.defenses
    small = _trial_context(context, options.prompts)
    attacks = [cell for attack in entrants.attacks for cell in ask(attack, "expand", context.model.layers)]
    identifiers = [attack for attack in attacks if isinstance(attack, IdentifyingAttack)]
    attacks = [attack for attack in attacks if not isinstance(attack, IdentifyingAttack)]
    records: list[Record] = []
    champions: dict[str, Attack] = {}
    to_swap, seem_hidden = [], []
    for defense in contested or [control]:
        suited = {loading.label(attack): attack for attack in attacks if _suits(attack, defense, options)}
        trials, dropped = _try(list(suited.values()), defense, small, options, run_all)
        records += trials + dropped
        if not (finalists := _finalists(trials or dropped, suited, defense, options)):
            continue
        champions |= {loading.label(attack): attack for attack in finalists}
        sample = context.limited(_final_count(options, finalists[0], defense, small, (trials or dropped)[0].spec.keys))
        finals = [AttackCell(sample, defense, attack.model_copy()) for attack in finalists]
        for final in finals:
            final.contest = {
                "options": options.changed_options(),
                "limit": context.settings.limit,
                "prompts": len(small.prompts),
                "of": len(context.prompts),
                "swaps": defense.takes_new_text,
                "attacks": {name: _version(attack) for name, attack in suited.items()},
            } | ({"unloaded": entrants.unloaded} if entrants.unloaded else {})
        records += (results := run_all(finals))
        if options.thorough or _is_under(trials + results, "secret", LOW):
            to_swap.append(defense)
        if options.thorough and not wire_type(defense.kind).is_text and _is_under(results, "leaked", HIDDEN):
            seem_hidden.append(defense)
    checks = [AttackCell(small, control, attack.model_copy()) for attack in champions.values() if contested]
    records = run_all(checks) + records + run_all(_swap_tests(identifiers, to_swap, context))
    return records + run_all(_kept(seem_hidden, context))


def _trial_context(context: RunContext, count: int) -> RunContext:
    """The seeded sample, changed so that it has each type of secret: a rate cannot be won on prompts that lack it."""
    prompts, sample = context.texts.prompt_set.prompts, context.limited(count)
    chosen = list(sample.texts.prompt_set.prompts)
    ranked = sorted((p for p in prompts if p.secrets), key=lambda p: digest("trial", context.settings.seed, p.text))
    covered = set[str]().union(*map(_types, chosen))
    added: list[Prompt] = []
    for prompt in ranked:
        is_short = sum(bool(other.secrets) for other in chosen + added) < min(count // 2, len(ranked))
        if len(added) < count and (_types(prompt) - covered or (is_short and prompt not in chosen)):
            added.append(prompt)
            covered |= _types(prompt)
    return context.on(chosen + added) if added else sample


def _types(prompt: Prompt) -> set[str]:
    return {secret.type for secret in prompt.secrets}


def _suits(attack: Attack, defense: Defense, options: Auto) -> bool:
    if defense.kind not in attack.kinds:
        return False
    if not defense.takes_new_text:  # all that it sends is in a file, to be read and decoded
        return not ask(attack, "loads_model") and attack.required_access() == "table"
    return options.thorough or not attack.fallback


def _try(
    attacks: list[Attack], defense: Defense, context: RunContext, options: Auto, run_all: RunAll
) -> tuple[list[Record], list[Record]]:
    """The records on all the trial's prompts, and those of the entrants that were dropped after a few."""
    tokens, few = _tokens(context), _shortest(context)
    places = {place for place, prompt in enumerate(context.prompts) if prompt in few.prompts}
    trials: list[Record] = []
    dropped: list[Record] = []

    def cost(attack: Attack) -> tuple[bool, float]:
        # On a split, each token of an attack's own traffic takes the client's blocks, which its work leaves out.
        runs_blocks = isinstance(defense, SplitDefense) and attack.required_access() in ("defense", "key")
        return runs_blocks, ask(attack, "setup_work") + tokens * ask(attack, "work")

    for attack in sorted(attacks, key=cost):
        if trials and not any(_is_under(trials, rate, BROKEN) for rate in CONTESTED) and worst(trials, "leaked"):
            break
        if options.thorough and _is_under(trials, "rewritten", REWRITTEN) and ask(attack, "loads_model"):
            continue
        # Where the set-up is most of the work, a few prompts would save nothing.
        if few is not context and tokens * ask(attack, "work") > max(SCREENED_WORK, ask(attack, "setup_work")):
            (record,) = run_all([AttackCell(few, defense, attack.model_copy())])
            if record.status == "failed" or not _is_promising(record, trials, places):
                dropped.append(record)
                continue
        trials += run_all([AttackCell(context, defense, attack.model_copy())])
    return trials, dropped


def _shortest(context: RunContext) -> RunContext:
    """For a first look. Prompts with secrets come first."""
    if len(context.prompts) <= FEW_PROMPTS:
        return context
    prompts = context.texts.prompt_set.prompts
    ranked = sorted(prompts, key=lambda prompt: (not prompt.secrets, len(prompt.text.encode()), prompt.text))
    return context.on(ranked[:FEW_PROMPTS], shortest=True)


def _is_promising(record: Record, trials: Sequence[Record], places: Collection[int]) -> bool:
    """`places` are those of the few prompts among the trial's. If all of them leaked, they tell nothing apart."""
    values = {rate: value for rate in CONTESTED if (value := record.value(rate)) is not None}
    for rate, value in values.items():
        shares = ([s.values.get(rate, (0, 0)) for s in trial.samples if s.index in places] for trial in trials)
        earlier = [sum(part for part, _ in pairs) / max(1, sum(whole for _, whole in pairs)) for pairs in shares]
        is_open = not trials or _is_under(trials, rate, BROKEN)
        if value >= HOPELESS and is_open and (value >= BROKEN or value > max(earlier, default=0)):
            return True
    return not values


def _is_under(records: Sequence[Record], rate: str, bound: float) -> bool:
    return (found := worst(records, rate)) is not None and found.value < bound


def _finalists(trials: Sequence[Record], attacks: dict[str, Attack], defense: Defense, options: Auto) -> list[Attack]:
    """The best at words, and each attack that leads it at a rate of secrets, in their strong settings."""
    rates = list(CONTESTED)
    if options.thorough:
        metrics = [(rate, trial.metrics.get(rate)) for trial in trials for rate in CONTESTED]
        rates += dict.fromkeys(f"{rate}/{kind}" for rate, metric in metrics if metric for kind in metric.by or {})
    leaders: list[Record] = []
    for rate in rates:
        if best := worst(trials, rate):
            reached = worst(leaders, rate)
            if reached is None or best.value > reached.value + (0 if options.thorough else LEAD):
                leaders.append(best.record)
    finalists = [ask(attacks[record.labels.task], "strong") for record in leaders]
    if finalists and options.thorough and wire_type(defense.kind).is_text:  # one odd row in thousands is in no trial
        for attack in filter(_only_reads, attacks.values()):
            if type(attack) not in map(type, finalists):
                finalists.append(attack)
    return list({loading.label(attack): attack for attack in finalists}.values())


def _only_reads(attack: Attack) -> bool:
    is_cheap = attack.required_access() == "table" and ask(attack, "work") <= 1
    return is_cheap and not ask(attack, "loads_model")


def _final_count(options: Auto, attack: Attack, defense: Defense, small: RunContext, keys: int) -> int:
    """All prompts under a limit, or else as many as the budget buys, if they are as long as those of the trial."""
    if options.thorough:
        return sys.maxsize
    work = max(ask(attack, "work"), 1.0) * keys * max(1, _tokens(small))
    return max(options.prompts, options.least, 0 if defense.slow else int(options.budget * len(small.prompts) / work))


def _swap_tests(attacks: Sequence[IdentifyingAttack], defenses: Sequence[Defense], context: RunContext) -> list[Cell]:
    """These attacks assume more than the entrants do, so they follow up on the defenses whose secrets held."""
    if not any(prompt.secrets for prompt in context.prompts):
        return []
    control = context.defenses[0]
    cells: list[Cell] = []
    for attack in attacks:
        suited = [defense for defense in defenses if defense.kind in attack.kinds and defense.takes_new_text]
        if suited := [defense for defense in suited if defense is not control]:
            cells += [IdentifyingCell(context, defense, attack.model_copy()) for defense in (control, *suited)]
    return cells


def _kept(defenses: Sequence[Defense], context: RunContext) -> list[Cell]:
    """Vectors that no attack reads may still be read by the model, which a pass has to rule out."""
    if not defenses:
        return []
    sample = copy(context.limited(KEPT_PROMPTS))
    sample.settings, sample.server = context.settings.model_copy(update={"limit": KEPT_PROMPTS}), None
    sample.benchmark_model = context.model
    data = BenchmarkData(sample, loading.build("benchmark", "kept", {}))
    return [BenchmarkCell(sample, defense, data) for defense in (context.defenses[0], *defenses)]


def _version(attack: Attack) -> int | str:
    return vars(type(attack)).get("result_version") or code_identity(attack)[:12]


def _tokens(context: RunContext) -> int:
    return sum(map(len, context.model.tokenizer.split_all([prompt.text for prompt in context.prompts])))
