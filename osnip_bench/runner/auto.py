"""`--attack auto`: trials of the attacks, cheapest first, and then the winner at full strength on many prompts."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._internal.errors import InputError
from ..plugins.attack import ACCESS_LEVELS
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import Record
from ..registry import loading
from ..registry.arguments import Auto
from ..registry.calls import ask, blaming
from ..registry.entry_points import installed, is_built_in
from ..registry.source import code_identity
from ..scoring.strongest import BROKEN, LOW, winners
from .attack_cell import AttackCell
from .cell import Cell
from .context import RunContext
from .identifying_cell import IdentifyingCell

RunAll = Callable[[Sequence[Cell]], list[Record]]
FEW_PROMPTS, SCREENED_WORK = 4, 5_000
"""An entrant that would spend more searches than that on the trial's prompts meets the shortest few first."""
HOPELESS = 0.1
"""It is then dropped if it leaks under this rate, or no more than an earlier entrant did on the same prompts."""
POOL_PROMPTS = 1000
"""The most prompts whose secrets serve as candidates."""
SECRET_LEAD = 0.02
"""An attack that gets this many more of the secrets than the winner also runs on the larger sample."""

log = logging.getLogger(__name__)


def contestants(options: Auto) -> list[Any]:
    """Every registered attack in its cheap settings, up to the access level. A broken outside one is left out."""
    allowed = ACCESS_LEVELS[: ACCESS_LEVELS.index(options.access) + 1]
    attacks = []
    for name in installed("attack"):
        try:
            kind = loading.find("attack", name)
        except InputError as error:
            # Without a built-in attack, or with a guess at which of two is meant, a defense would look too good.
            point, *rivals = installed("attack")[name]
            if rivals or is_built_in(point):
                raise
            log.warning("auto LEAVES OUT the attack '%s', so a defense may look safer than it is. %s", name, error)
            continue
        with blaming(f"The attack '{name}'", "in trials"):
            trials = kind.trials()
        if not trials:
            log.warning("auto leaves out the attack '%s', which offers no setting to try.", name)
        attacks += [attack for attack in trials if attack.required_access() in allowed]
    return sorted(attacks, key=lambda attack: allowed.index(attack.required_access()))


def run_contest(options: Auto, attacks: Sequence[Any], context: RunContext, run_all: RunAll) -> list[Record]:
    """The control faces only the winners, unless it is the only defense.

    Guesses are never merged token by token: no attacker knows which of them were right.
    """
    control, *contested = context.defenses
    small = context.limited(options.prompts)
    entrants = [cell for attack in attacks for cell in ask(attack, "expand", context.model.layers)]
    identifiers = [attack for attack in entrants if isinstance(attack, IdentifyingAttack)]
    entrants = [attack for attack in entrants if not isinstance(attack, IdentifyingAttack)]
    unbroken = []
    records: list[Record] = []
    champions: dict[str, Any] = {}
    for defense in contested or [control]:
        suited = {loading.label(attack): attack for attack in entrants if defense.kind in attack.kinds}
        suited = {name: each for name, each in suited.items() if not (each.fallback and defense.takes_new_text)}
        trials, dropped = _try(list(suited.values()), defense, small, run_all)
        records += trials + dropped
        if not (best := list(winners(trials or dropped).values())):
            continue
        attack = ask(suited[best[-1].labels.task], "strong")
        champions[loading.label(attack)] = attack
        count = max(
            options.prompts,
            options.least,
            0 if defense.slow else _affordable(options, attack, small, best[-1].spec.keys),
        )
        # Words decide the winner, but a limit on secrets must face the attack that is best at those.
        if _secret(rival := max(trials or dropped, key=_secret)) > _secret(best[-1]) + SECRET_LEAD:
            other = champions[rival.labels.task] = suited[rival.labels.task]
            records += run_all([AttackCell(context.limited(count), defense, other.model_copy())])
        final = AttackCell(context.limited(count), defense, attack.model_copy())
        final.contest = {
            "options": options.changed_options(),
            "limit": context.settings.limit,
            "prompts": len(small.prompts),
            "attacks": {name: _version(each) for name, each in suited.items()},
        }
        records += run_all([final])
        if (leaked := records[-1].value("leaked")) is not None and leaked < LOW:
            unbroken.append(defense)
    checks = [AttackCell(small, control, attack.model_copy()) for attack in champions.values() if contested]
    return run_all(checks) + records + run_all(_identifying(identifiers, unbroken, context))


def _identifying(attacks: Sequence[Any], unbroken: Sequence[Any], context: RunContext) -> list[Cell]:
    """These attacks assume more than the entrants do, so they only follow up on the defenses that held."""
    if not unbroken or not any(prompt.secrets for prompt in context.prompts):
        return []
    pool, control = context.limited(POOL_PROMPTS), context.defenses[0]
    cells: list[Cell] = []
    for attack in attacks:
        if suited := [defense for defense in unbroken if defense.kind in attack.kinds and defense is not control]:
            cells += [IdentifyingCell(pool, defense, attack.model_copy()) for defense in (control, *suited)]
    return cells


def _try(attacks: list[Any], defense: Any, context: RunContext, run_all: RunAll) -> tuple[list[Record], list[Record]]:
    """The records on all the trial's prompts, and those of the entrants that were dropped after a few."""
    tokens, few = _tokens(context), context.limited(FEW_PROMPTS, shortest=True)
    places = {place for place, prompt in enumerate(context.prompts) if prompt in few.prompts}
    trials: list[Record] = []
    dropped: list[Record] = []

    def cost(attack: Any) -> tuple[bool, float]:
        # On a split, each token of an attack's own traffic takes the client's blocks, which its work leaves out.
        runs_blocks = defense.kind == "states" and attack.required_access() in ("defense", "key")
        return runs_blocks, ask(attack, "setup_work") + tokens * ask(attack, "work")

    for attack in sorted(attacks, key=cost):
        if any(min(record.value("leaked") or 0, _secret(record, 1)) >= BROKEN for record in trials):
            break
        # Where the set-up is most of the work, a few prompts would save nothing.
        if few is not context and tokens * ask(attack, "work") > max(SCREENED_WORK, ask(attack, "setup_work")):
            (record,) = run_all([AttackCell(few, defense, attack.model_copy())])
            leaked = record.value("leaked")
            if record.status == "failed" or (leaked is not None and not _is_promising(leaked, trials, places)):
                dropped.append(record)
                continue
        trials += run_all([AttackCell(context, defense, attack.model_copy())])
    return trials, dropped


def _is_promising(leaked: float, trials: Sequence[Record], places: Collection[int]) -> bool:
    """`places` are those of the few prompts among the trial's. If all of them leaked, they tell nothing apart."""
    shares = ([each.values["leaked"] for each in record.samples if each.index in places] for record in trials)
    rates = [sum(part for part, _ in own) / max(1, sum(whole for _, whole in own)) for own in shares]
    return leaked >= HOPELESS and (leaked >= BROKEN or leaked > max(rates, default=0))


def _secret(record: Record, undefined: float = 0) -> float:
    return undefined if (rate := record.value("secret")) is None else rate


def _version(attack: Any) -> int | str:
    return vars(type(attack)).get("result_version") or code_identity(attack)[:12]


def _tokens(context: RunContext) -> int:
    return sum(map(len, context.model.tokenizer.split_all([prompt.text for prompt in context.prompts])))


def _affordable(options: Auto, attack: Any, small: RunContext, keys: int) -> int:
    """How many prompts the budget buys, if they are as long as those of the trial."""
    return int(options.budget * len(small.prompts) / (max(ask(attack, "work"), 1.0) * keys * max(1, _tokens(small))))
