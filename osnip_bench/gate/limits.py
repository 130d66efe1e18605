"""The limits of `--max` and `--min`: reading them, and adding to a run what a pass has to rest on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from .._internal.errors import InputError, suggest
from .._internal.settings import FILE_OPTIONS
from ..assessment.doubts import MOSTLY
from ..assessment.measured import ATTACK_RATES
from ..assessment.selection import grouped
from ..registry.arguments import is_auto, thorough
from ..registry.entry_points import installed
from ..registry.loading import create, find
from ..report.tables.breaks import BREAKS
from ..suites.suite import Part, Suite
from .breaks import AT_LEAST, AT_MOST, check_name, is_of_breaks

OF_TOKENS = ("top1", "top5", "top10", "content")
OF_NAMED_ATTACKS = (*OF_TOKENS, "identified")
"""A limit on one of these is a claim about the attacks that are named. Any other is a claim about the defense."""
_WITHOUT_TYPES = (*OF_TOKENS, "leaked", "prompt")
_WHERE_REWRITTEN = f"inferred:rewritten={MOSTLY}"


@dataclass(frozen=True)
class Limits:
    """Holds the limits of `--max` and `--min`, and the accepted doubts. An unsound limit raises InputError."""

    most: Mapping[str, float] = field(default_factory=dict)
    """The highest value of each rate, such as `secret`, `secret/email`, `secret/tool-call` or `removed`."""
    least: Mapping[str, float] = field(default_factory=dict)
    """The lowest value of each utility, such as `lookup`, `fidelity/agreement` or `restored`."""
    accepted: frozenset[str] = frozenset()
    """The names of the doubts that the user has looked into."""

    def __post_init__(self) -> None:
        for name, limit in self.most.items():
            _check_maximum(name, limit)
        for name, limit in self.least.items():
            _check_minimum(name, limit)
        if self.accepted and not self:
            raise InputError("--accept lets a limit pass in spite of a doubt. Give --max or --min too.")

    def __bool__(self) -> bool:
        return bool(self.most or self.least)

    @property
    def on_leaks(self) -> dict[str, float]:
        """Give the limits of `--max` that attacks decide."""
        return {name: limit for name, limit in self.most.items() if not is_of_breaks(name)}

    @property
    def on_breaks(self) -> dict[str, float]:
        """Give the limits on what a sanitizer breaks, of both flags."""
        return {name: limit for name, limit in {**self.most, **self.least}.items() if is_of_breaks(name)}

    @property
    def on_utility(self) -> dict[str, float]:
        """Give the other limits of `--min`."""
        return {name: limit for name, limit in self.least.items() if not is_of_breaks(name)}

    @property
    def benchmarks(self) -> list[str]:
        """List the benchmarks that the limits read."""
        names = [name.partition("/")[0] for name in self.on_utility]
        return list(dict.fromkeys([*names, BREAKS] if self.on_breaks else names))

    @property
    def judge_the_defense(self) -> bool:
        """Tell whether some limit has to hold against any attack, and not only those that are named."""
        return any(name.partition("/")[0] not in OF_NAMED_ATTACKS for name in self.on_leaks)


def parse_limits(most: Iterable[str] = (), least: Iterable[str] = (), accepted: Iterable[str] = ()) -> Limits:
    """Read items such as `secret=0.05`, `secret=5%` or `secret/email=0`. Of two on one rate, the stricter holds."""
    return Limits(
        {name: min(values) for name, values in _values("--max", most, "secret=0.05").items()},
        {name: max(values) for name, values in _values("--min", least, "lookup=0.5").items()},
        frozenset(name.strip("[] ") for name in _items(accepted)),
    )


def with_evidence(suite: Suite, limits: Limits) -> Suite:
    """Add to a suite all that the limits need: `auto` on each of its datasets, scorers, and benchmarks."""
    suite = _with_scorers(suite, limits)
    parts = list(suite.parts)
    if limits.judge_the_defense:
        parts = [replace(part, attacks=list(map(thorough, part.attacks))) for part in parts]
        for same in grouped(range(len(parts)), lambda place: _subject(parts[place])):
            attacking = [place for place in same if parts[place].attacks]
            if attacking and not any(is_auto(attack) for place in attacking for attack in parts[place].attacks):
                widest = max(attacking, key=lambda place: int(parts[place].settings.get("limit") or 1 << 62))
                parts[widest] = replace(parts[widest], attacks=[*parts[widest].attacks, thorough("auto")])
        if not any(part.attacks for part in parts):
            parts.append(Part("", suite.defenses, [thorough("auto")], [], suite.settings))
        if limits.most.keys() & set(OF_TOKENS):  # on text, auto may count no tokens
            parts = [
                replace(part, attacks=[*part.attacks, "knn"])
                if part.attacks and all(map(is_auto, part.attacks))
                else part
                for part in parts
            ]
    elif limits.on_leaks and not any(part.attacks for part in parts):
        raise InputError(
            f"--max {next(iter(limits.on_leaks))} limits what the attacks that you name recover. Give an --attack."
        )
    whole = [part for part in parts if part.settings.get("limit") == suite.settings.get("limit")]
    named = {
        benchmark.partition(":")[0] for part in whole for benchmark in part.benchmarks if isinstance(benchmark, str)
    }
    if lacking := [name for name in limits.benchmarks if name not in named and name in installed("benchmark")]:
        parts.append(Part("", suite.defenses, [], lacking, suite.settings))
    return replace(suite, parts=parts)


def _with_scorers(suite: Suite, limits: Limits) -> Suite:
    """Every part gets a scorer for each rate that is limited: one that the suite names, or else an installed one."""
    limited = [name.partition("/")[0] for name in limits.on_leaks]
    settings = [suite.settings, *(part.settings for part in suite.parts)]
    named = [scorer for chosen in settings for scorer in chosen.get("scorer", ())]
    rates = [{rate for plugin in create("scorer", scorer) for rate in dict(plugin.rates)} for scorer in named]
    wanted = [scorer for scorer, given in zip(named, rates, strict=True) if given.intersection(limited)]
    given = set[str]().union(*rates)
    wanted += [scorer_of(rate, given) for rate in dict.fromkeys(limited) if rate not in (*ATTACK_RATES, *given)]
    if {"secret", "exposed"}.intersection(limited) and "inferred" not in (*limited, *given):
        wanted.append(_WHERE_REWRITTEN)
    return suite.scored_by(wanted)


def scorer_of(rate: str, others: Collection[str] = ()) -> str:
    """Name the installed scorer that gives a rate, or raise InputError. `others` are more rates to suggest."""
    known = [*ATTACK_RATES, *AT_MOST, *others]
    for name in sorted(installed("scorer"), key=lambda name: name != rate):
        try:
            known += [given for given, row in dict(find("scorer", name).rates).items() if row]
        except InputError:
            if name == rate:
                raise
        if rate in known:
            return name
    raise InputError(f"--max cannot limit '{rate}'. {suggest(rate, known)} A scorer's rate needs its --scorer.")


def _subject(part: Part) -> object:
    keys = ("seed", "key_scope", "known", "sends")
    names = ("data", "dtype", "wire_dtype", "stopwords", "public_data", *keys, *FILE_OPTIONS)
    return list(map(str, part.defenses)), [str(part.settings.get(name)) for name in names]


def _items(arguments: Iterable[str]) -> list[str]:
    return [item.strip() for argument in arguments for item in argument.split(",")]


def _values(flag: str, arguments: Iterable[str], example: str) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for item in _items(arguments):
        name, _, text = (part.strip() for part in item.rpartition("="))
        try:
            limit = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise InputError(f"{flag} {item} is not NAME=LIMIT, such as {example}.") from None
        (_check_maximum if flag == "--max" else _check_minimum)(name, limit)
        values.setdefault(name, []).append(limit)
    return values


def _check_maximum(name: str, limit: float) -> None:
    check_name("--max", name)
    rate, slash, kind = name.partition("/")
    if rate in installed("benchmark"):
        raise InputError(f"--max cannot limit '{name}'. Give a utility to --min.")
    if slash and (not kind.strip() or rate in _WITHOUT_TYPES):
        raise InputError(f"--max cannot limit '{name}'. Only the rates of secrets have types, as in secret/email=0.01.")
    # A limit of 1 holds nothing. On `exposed` it lifts the limit that one on `secret` implies.
    if not (0 <= limit < 1 or (limit == 1 and rate == "exposed")):
        raise InputError(f"--max {name}={limit:g} must be at least 0 and below 1, as in 0.05 or 5%.")


def _check_minimum(name: str, limit: float) -> None:
    check_name("--min", name)
    benchmark, slash, _ = name.partition("/")
    if benchmark in (*ATTACK_RATES, *installed("scorer")):
        raise InputError(f"--min cannot limit '{name}'. Give a rate of leaks to --max.")
    if not slash and benchmark not in (known := [*AT_LEAST, *sorted(installed("benchmark").keys() - {BREAKS})]):
        raise InputError(f"--min cannot limit '{name}'. {suggest(benchmark, known)}")
    if not 0 < limit <= 1:
        raise InputError(f"--min {name}={limit:g} must be above 0 and at most 1, as in 0.5 or 50%.")
