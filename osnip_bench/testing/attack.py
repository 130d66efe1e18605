"""The contract of an attack."""

from itertools import cycle
from typing import Any

from .._internal.errors import NotApplicable
from ..data.prompt_sets import PromptSet
from ..data.prompts import Prompt, Secret
from ..model.served import Model
from ..plugins.attack import ACCESS_LEVELS, Attack
from ..plugins.defense import Defense, SplitDefense
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import Sample
from ..runner.attack_cell import AttackCell
from ..runner.context import RunContext, Texts
from ..runner.identifying_cell import attack_cell
from ..runner.lineups import CANDIDATES
from .probes import ODD_TEXTS, PROBES, PROMPTS, probe_context
from .promises import check_account, check_description, guarding_table, plugins_of, promise, require
from .tiny import LAYERS, WIDTH, calm_model, tiny_model

_ODD_PROMPTS = "\n".join(["a", ODD_TEXTS[2], ODD_TEXTS[3].rstrip("\x00"), ODD_TEXTS[4]])


def check_attack(attack: str | type[Attack] | Attack, model: Model | None = None, *, recovers: float = 0.9) -> None:
    """Raise an AssertionError that names the first promise which the attack breaks.

    `recovers` is the share of content words that it must find when nothing is defended. Lower it only for an attack
    that needs a trained model, which the tiny one is not.
    """
    model = model or tiny_model()
    for given in plugins_of("attack", attack):
        check_description(given)
        with promise(given, "declares itself"):
            require(given.required_access() in ACCESS_LEVELS, f"Its access is none of {', '.join(ACCESS_LEVELS)}.")
            require(given.kinds and set(given.kinds) <= set(PROBES), f"`kinds` must be a tuple of {', '.join(PROBES)}.")
            require(given.work() > 0, "`work` must be above zero.")
            require(all(isinstance(trial, Attack) for trial in given.trials()), "`trials` must return attacks.")
            plugins = given.expand(model.layers)
        with guarding_table(given, model), probe_context(model) as context, probe_context(model, _ODD_PROMPTS) as odd:
            judged = [
                _check(plugin, PROBES[kind], context, odd, recovers) for plugin in plugins for kind in plugin.kinds
            ]
        with promise(given, "applies to something"):
            require(any(judged), "It raised NotApplicable for every defense tried.")


def _check(plugin: Attack, probe: Any, context: RunContext, odd: RunContext, recovers: float) -> bool:
    """Check the attack on one kind of defense, and return False if it declines that kind."""
    defense, clear = probe(), probe(strength=0)
    if identifies := isinstance(plugin, IdentifyingAttack):
        context, odd = _with_secrets(context), _with_secrets(odd)
    count = PROMPTS if identifies else None
    try:
        with promise(plugin, "valid output"):
            cell = _prepared(plugin, defense, context)
            first = _guesses(cell, count=count)
        check_account(cell.task)
        if identifies:
            with promise(plugin, "repeatable"):
                cell = _prepared(plugin, defense, context)
                again = [cell.evaluate([index], 0)[0] for index in reversed(range(len(first)))][::-1]
                require(again == first, "Its picks depend on the prompts' order. Draw in `setup`, and keep nothing.")
            with promise(plugin, "identifies undefended secrets"):
                _require_found(_prepared(plugin, clear, context), "identified", "secrets", recovers)
        else:
            with promise(plugin, "repeatable"):
                cell = _prepared(plugin, defense, context)
                require(_guesses(cell) == first, "Two runs gave other guesses. Draw only from `context.generator`.")
            with promise(plugin, "batch equals single"):
                cell = _prepared(plugin, defense, context)
                require(_guesses(cell, one_by_one=True) == first, "`recover` and `recover_batch` give other guesses.")
            with promise(plugin, "recovers undefended text"):
                _require_found(_prepared(plugin, clear, _fair(context, clear)), "leaked", "words", recovers)
        with promise(plugin, "odd texts"):
            _guesses(_prepared(plugin, defense, odd), count=count)
    except NotApplicable:
        return False
    return True


def _require_found(cell: AttackCell, rate: str, what: str, least: float) -> None:
    shares = [sample.values[rate] for sample in _guesses(cell) if rate in sample.values]
    found = sum(part for part, _ in shares) / sum(whole for _, whole in shares)
    require(found >= least, f"It found {found:.0%} of the {what}, so it would make any defense look safe.")


def _fair(context: RunContext, defense: Defense) -> RunContext:
    """Unlike a trained model's, the tiny one's states hardly show their own token. A split gets a calmer one."""
    if not isinstance(defense, SplitDefense) or (context.model.table.shape[1], context.model.layers) != (WIDTH, LAYERS):
        return context
    return RunContext(calm_model(), context.settings, Texts(context.settings), [defense])


def _with_secrets(context: RunContext) -> RunContext:
    """Its prompts in turn, each with a number at the end as its secret."""
    texts = cycle(prompt.text[:40] for prompt in context.prompts)
    numbers = [str(1_009 + 541 * step) for step in range(CANDIDATES)]
    prompts = [
        Prompt(f"{text} {number}", (Secret(len(text) + 1, len(text) + 1 + len(number)),))
        for number, text in zip(numbers, texts, strict=False)
    ]
    given = PromptSet(prompts, {"name": "secrets", "count": len(prompts)})
    return RunContext(context.model, context.settings, Texts(context.settings, given), [])


def _prepared(plugin: Attack, defense: Defense, context: RunContext) -> AttackCell:
    cell = attack_cell(context, defense, plugin.model_copy())
    cell.prepare()
    return cell


def _guesses(cell: AttackCell, one_by_one: bool = False, count: int | None = None) -> list[Sample]:
    task, indices = cell.task, range(count or len(cell.context.prompts))
    if one_by_one:  # on a copy, as `recover` may itself call `recover_batch`
        cell.task = task.model_copy()
        cell.task.recover_batch = lambda views: [task.recover(view) for view in views]  # type: ignore[method-assign]
    return cell.evaluate(indices, 0)
