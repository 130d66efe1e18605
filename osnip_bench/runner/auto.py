"""`--attack auto`: a contest of all attacks on a few prompts, and then the winners on many."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from .._internal.errors import InputError
from ..plugins.attack import ACCESS_LEVELS
from ..records.schema import Record
from ..registry import loading
from ..registry.arguments import Auto
from ..registry.calls import ask, blaming
from ..registry.entry_points import installed, is_built_in
from ..scoring.strongest import winners
from .attack_cell import AttackCell
from .cell import Cell
from .context import RunContext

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


def run_contest(
    options: Auto,
    attacks: Sequence[Any],
    context: RunContext,
    run_all: Callable[[Sequence[Cell]], list[Record]],
) -> list[Record]:
    """The control faces only the winners, unless it is the only defense.

    Guesses are never merged token by token: no attacker knows which of them were right.
    """
    control, *contested = context.defenses
    small = context.limited(options.prompts)
    entrants = [cell for attack in attacks for cell in ask(attack, "expand", context.model.layers)]
    records: list[Record] = []
    champions: dict[str, Any] = {}
    for defense in contested or [control]:
        tried = {loading.label(attack): attack for attack in entrants if defense.kind in attack.kinds}
        trials = run_all([AttackCell(small, defense, attack.model_copy()) for attack in tried.values()])
        records += trials
        for name in dict.fromkeys(record.labels.task for record in winners(trials).values()):
            attack = champions[name] = tried[name]
            large = context.limited(_affordable(options, attack, small, trials[0].spec.keys))
            if len(large.prompts) > len(small.prompts):
                records += run_all([AttackCell(large, defense, attack.model_copy())])
    checks = [AttackCell(small, control, attack.model_copy()) for attack in champions.values() if contested]
    return run_all(checks) + records


def _affordable(options: Auto, attack: Any, small: RunContext, keys: int) -> int:
    """How many prompts the budget buys, if they are as long as those of the trial."""
    tokens = sum(map(len, small.model.tokenizer.split_all([prompt.text for prompt in small.prompts])))
    cost = max(ask(attack, "work"), 1.0) * keys * tokens / len(small.prompts)
    return max(len(small.prompts), int(options.budget / cost))
