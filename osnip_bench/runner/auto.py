"""`--attack auto`: trials of the attacks, cheapest first, and then the best at each rate on many prompts."""

import logging
import sys
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, field

from .._internal.errors import InputError
from .._internal.printable import counted, percent
from .._internal.progress import log_progress, progress_bar
from .._internal.storage import digest
from ..data.corpora import seeded_sample
from ..data.prompts import Prompt, at_position
from ..plugins.attack import ACCESS_LEVELS, Attack
from ..plugins.defense import Defense, SplitDefense
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import READ, Record, scored_rates
from ..registry import loading
from ..registry.arguments import CONFIRMING, LEAST, Auto
from ..registry.calls import ask, blaming
from ..registry.entry_points import installed, is_built_in
from ..registry.source import code_identity
from ..scoring.pairing import pair
from ..scoring.worst import BROKEN, HIDDEN, LOW, worst
from ..serving.wires import wire_type
from .attack_cell import AttackCell
from .attacker import shares_set_up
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
LEAD = {"leaked": 0.02, "secret": 0.04, "exposed": 0.04}
"""A larger lead is never put down to noise, as a test on so few prompts would miss many that are real."""
SAVING = 2
"""An attack that ties takes the leader's place if its final is this many times cheaper."""
REWRITTEN = 0.1
"""A text defense that changes fewer of the unmarked words leaves a language model nothing to restore."""
WITHIN_READ = ("knn", "decode")
"""On text, these find no word and no secret that `read` misses."""
BYTES_IN_A_TOKEN = 4
KEPT_PROMPTS = 48
CONTESTED = ("leaked", "secret", "exposed")

log = logging.getLogger(__name__)


@dataclass
class Entrants:
    """The attacks of a contest, in their cheap settings."""

    attacks: list[Attack] = field(default_factory=list)
    unloaded: list[str] = field(default_factory=list)
    """The names of those that are installed and cannot be loaded."""


@dataclass
class _Trials:
    """What came of the trials on one defense."""

    records: list[Record] = field(default_factory=list)
    """Those on all the trial's prompts."""
    dropped: list[Record] = field(default_factory=list)
    """Those of the entrants that got no further than a few."""
    untried: list[str] = field(default_factory=list)
    """The entrants whose turn came after the defense was broken."""
    kept: AttackCell | None = None
    """The last cell to take a lead, still set up. It is the only one, as each may hold a copy of the table."""


def contestants(options: Auto, defenses: Sequence[Defense] = ()) -> Entrants:
    """Every registered attack, up to the access level. A broken outside one is left out, which blocks a pass.

    If all the `defenses` are files, `read` is the one built-in attack that applies, and the others are not imported.
    """
    only_files = bool(defenses) and all(_is_file(defense) for defense in defenses) and READ in installed("attack")
    allowed, entrants = ACCESS_LEVELS[: ACCESS_LEVELS.index(options.access) + 1], Entrants()
    for name in installed("attack"):
        if only_files and name != READ and list(map(is_built_in, installed("attack")[name])) == [True]:
            continue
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
    settings = context.settings
    offered = {None: True, "copies": settings.sends > 1, "known": settings.key_scope == "user" and settings.known}
    runnable = [a for a in entrants.attacks if offered[a.needs] and (context.has_model or not a.uses_model)]
    attacks = [cell for attack in runnable for cell in ask(attack, "expand", context.model.layers)]
    identifiers = [attack for attack in attacks if isinstance(attack, IdentifyingAttack)]
    attacks = [attack for attack in attacks if not isinstance(attack, IdentifyingAttack)]
    records: list[Record] = []
    champions: dict[str, Attack] = {}
    to_swap, seem_hidden = [], []
    for defense in contested or [control]:
        suited = {loading.label(attack): attack for attack in attacks if is_suited(attack, defense, options)}
        if READ in suited:
            suited = {name: attack for name, attack in suited.items() if loading.name_of(attack) not in WITHIN_READ}
        tried = _try(list(suited.values()), defense, small, options, run_all)
        trials = tried.records
        if context.settings.scorer and not is_broken(trials):  # or no attack could give a scorer more to read
            again = [AttackCell(small, defense, suited[r.labels.task].model_copy()) for r in trials if r.metrics]
            scored = {record.id: record for record in run_all(again)}
            trials = [scored.get(record.id, record) for record in trials]
        records += trials + tried.dropped
        if not (leaders := _leaders(trials or tried.dropped, suited, context, options)):
            continue
        finalists = _finalists(leaders, suited, defense, options)
        broke = not options.thorough and is_broken([record for record in leaders if record in trials])
        count, reason = _final_count(options, finalists[0], defense, small, leaders[0].spec.keys, broke)
        sample = context.limited(count)
        contest = {
            "options": options.changed_options(),
            "limit": context.settings.limit,
            "prompts": len(small.prompts),
            "of": len(context.prompts),
            "swaps": defense.takes_new_text,
            "attacks": {name: _version(attack) for name, attack in suited.items()},
        }
        rest = len(context.prompts) - len(sample.prompts)
        omitted = {"unloaded": entrants.unloaded, "untried": tried.untried, "rest": rest, "stopped": rest and reason}
        finals = [AttackCell(sample, defense, attack.model_copy()) for attack in finalists]
        for final in finals:
            final.contest = contest | {name: value for name, value in omitted.items() if value}
            if tried.kept and shares_set_up(suited[tried.kept.names[1]], final.task):
                final.trial = tried.kept
        tried.kept = None
        log_progress(
            f"auto on {loading.label(defense)}: left is {', '.join(final.names[1] for final in finals)} on "
            f"{counted(len(sample.prompts), 'prompt')}"
        )
        records += (results := run_all(finals))
        # An attack that reads a prompt through the defense has shown that it works. The cheapest fills the row.
        for attack in [min(suited.values(), key=_unit_cost)] if broke and is_broken(results) else finalists:
            champions[loading.label(attack)] = attack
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
    if any(prompt.conversation for prompt in prompts):  # single texts, as whole conversations would cost too much
        sample = context.on(seeded_sample(prompts, count, context.settings.seed, lambda prompt: prompt.text))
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
    return {kind for secret in prompt.secrets for kind in (secret.type, at_position(prompt.position))}


def _is_file(defense: Defense) -> bool:
    return defense.kind == "text" and not defense.takes_new_text


def is_suited(attack: Attack, defense: Defense, options: Auto) -> bool:
    if defense.kind not in attack.kinds:
        return False
    if not defense.takes_new_text:  # all that it sends is in a file, to be read and decoded
        return not ask(attack, "loads_model") and attack.required_access() == "table"
    return options.thorough or not attack.fallback


def _try(attacks: list[Attack], defense: Defense, context: RunContext, options: Auto, run_all: RunAll) -> _Trials:
    tokens, few, tried = _tokens(context), _shortest(context), _Trials()
    places = {place for place, prompt in enumerate(context.prompts) if prompt in few.prompts}

    def cost(attack: Attack) -> tuple[bool, float]:
        # On a split, each token of an attack's own traffic takes the client's blocks, which its work leaves out.
        runs_blocks = isinstance(defense, SplitDefense) and attack.required_access() in ("defense", "key")
        return runs_blocks, ask(attack, "setup_work") + tokens * ask(attack, "work")

    def enter(attack: Attack) -> None:
        cell = _trial_cell(context, defense, attack)
        # Where the set-up is most of the work, a few prompts would save nothing.
        if few is not context and tokens * ask(attack, "work") > max(SCREENED_WORK, ask(attack, "setup_work")):
            cell.trial = _trial_cell(few, defense, attack)
            (record,) = run_all([cell.trial])
            if record.status == "failed" or not _is_promising(record, tried.records, places):
                tried.dropped.append(record)
                return
        (record,) = run_all([cell])
        tried.records.append(record)
        leads = (found.record is record for rate in CONTESTED if (found := worst(tried.records, rate)))
        if record.status == "ok" and any(leads):
            tried.kept = cell

    attacks, title = sorted(attacks, key=cost), f"auto on {loading.label(defense)}"
    works = [cost(attack)[1] for attack in attacks]
    with progress_bar(f"{title}: trials", sum(works)) as advance:
        for place, attack in enumerate(attacks):
            if is_broken(tried.records, BROKEN, BROKEN) if options.thorough else is_broken(tried.records):
                tried.untried = list(map(loading.label, attacks[place:]))
                break
            is_plain = options.thorough and _is_under(tried.records, "rewritten", REWRITTEN)
            if not (is_plain and ask(attack, "loads_model")):
                share = percent(sum(works[place:]) / (sum(works) or 1))
                log_progress(f"{title}: left are up to {counted(len(attacks) - place, 'trial')}, {share} of their work")
                enter(attack)
            advance(works[place])
    return tried


def _trial_cell(context: RunContext, defense: Defense, attack: Attack) -> AttackCell:
    cell = AttackCell(context, defense, attack.model_copy())
    cell.is_trial = True
    return cell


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


def is_broken(records: Sequence[Record], of_words: float = BROKEN, of_secrets: float = 1 - LEAD["secret"]) -> bool:
    """By default, no attack could lead on the secrets by more than noise: a trial has too few to tell 97% from 99%."""
    bounds = {"leaked": of_words, "secret": of_secrets, "exposed": of_secrets}
    return worst(records, "leaked") is not None and not any(_is_under(records, *bound) for bound in bounds.items())


def _leaders(trials: Sequence[Record], attacks: dict[str, Attack], context: RunContext, options: Auto) -> list[Record]:
    """The trial that is best at words, and each that leads it at a rate of secrets.

    Under a limit every lead counts. Otherwise a lead within noise does not, and of attacks that tie the cheapest wins.
    """
    rates = [*CONTESTED, *scored_rates(trials)]
    contested = list(rates)
    if options.thorough:
        metrics = [(rate, trial.metrics.get(rate)) for trial in trials for rate in CONTESTED]
        rates += dict.fromkeys(f"{rate}/{kind}" for rate, metric in metrics if metric for kind in metric.by or {})
    tokens = 0 if options.thorough else _tokens(context.limited(options.least or LEAST))

    def cost(trial: Record) -> float:
        attack = attacks[trial.labels.task]
        strong = ask(attack, "strong")
        setup = 0 if shares_set_up(attack, strong) else ask(strong, "setup_work")
        return setup + tokens * ask(strong, "work")

    leaders: list[Record] = []
    for rate in rates:
        best, reached = worst(trials, rate), worst(leaders, rate)
        if best is None or (reached and best.value <= reached.value):
            continue
        if options.thorough:
            leaders.append(best.record)
        elif not (reached and _is_within_noise(best.record, reached.record, rate)):
            # Where the trials were on all the prompts there is no larger sample to save on.
            can_save = best.record.spec.data["count"] < len(context.prompts)
            cheaper = [trial for trial in trials if can_save and SAVING * cost(trial) <= cost(best.record)]
            ties = [trial for trial in cheaper if all(_is_within_noise(best.record, trial, name) for name in contested)]
            leaders.append(min(ties, key=cost, default=best.record))
    return leaders


def _is_within_noise(leader: Record, other: Record, rate: str) -> bool:
    """Whether a lead is small, and its paired interval reaches 0. Secrets that matched by chance make no lead.

    A scorer's rate may rest on one guess for each prompt, so only the interval decides there.
    """
    of_secrets = rate in ("secret", "exposed")
    name = f"{rate}_confirmed" if of_secrets else rate
    ahead, behind = leader.value(name), other.value(name)
    if other.status != "ok" or ahead is None or behind is None:
        return other.status == "ok" and ahead is None
    if ahead <= behind:
        return True
    if ahead - behind > LEAD.get(rate, 1) or (of_secrets and not behind):  # the first secret that is out is no noise
        return False
    paired = pair(leader, other, name)
    return paired is not None and paired.difference.low is not None and paired.difference.low <= 0


def _finalists(leaders: Sequence[Record], attacks: dict[str, Attack], defense: Defense, options: Auto) -> list[Attack]:
    """The leaders in their strong settings, but for one whose cheap setting missed nothing."""
    finalists = []
    for trial in leaders:
        attack = attacks[trial.labels.task]
        finalists.append(attack if not options.thorough and is_broken([trial], 1, 1) else ask(attack, "strong"))
    if finalists and options.thorough and wire_type(defense.kind).is_text:  # one odd row in thousands is in no trial
        for attack in filter(_only_reads, attacks.values()):
            if type(attack) not in map(type, finalists):
                finalists.append(attack)
    return list({loading.label(attack): attack for attack in finalists}.values())


def _only_reads(attack: Attack) -> bool:
    is_cheap = attack.required_access() == "table" and ask(attack, "work") <= 1
    return is_cheap and not ask(attack, "loads_model")


def _unit_cost(attack: Attack) -> tuple[float, float]:
    return ask(attack, "setup_work"), ask(attack, "work")


def _final_count(
    options: Auto, attack: Attack, defense: Defense, small: RunContext, keys: int, broke: bool
) -> tuple[int, str]:
    """The most prompts for the finalists, and why no more. The budget takes them to be as long as the trial's."""
    if options.thorough:
        return sys.maxsize, ""
    if broke and options.least is None and options.budget <= Auto().budget:  # unless the user asked for more
        return max(options.prompts, CONFIRMING), "broken"
    least = max(options.prompts, options.least or LEAST)
    if defense.slow:
        return least, "slow"
    work = max(ask(attack, "work"), 1.0) * keys * max(1, _tokens(small))
    return max(least, int(options.budget * len(small.prompts) / work)), "budget"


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
    if not context.has_model:
        return sum(len(prompt.text.encode()) for prompt in context.prompts) // BYTES_IN_A_TOKEN
    return sum(map(len, context.model.tokenizer.split_all([prompt.text for prompt in context.prompts])))
