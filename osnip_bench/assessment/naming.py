"""The names that tables give defenses: the user's short labels, and each setting of a sweep with its value."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from .._internal.storage import digest
from ..records.schema import CONTROL, FLOOR, PluginSpec, Record
from ..registry.arguments import unparse

OLDER = " [older "


def sweeps(settings: Mapping[str, PluginSpec]) -> list[tuple[str, list[str]]]:
    """List each numeric option with the settings that differ in it alone, by value. The longest sweep is first."""
    found: dict[tuple[str, str], list[str]] = {}
    for name, spec in settings.items():
        for option, value in spec.options.items():
            if type(value) in (int, float) and OLDER not in name:
                found.setdefault((option, digest(spec.name, spec.options | {option: None})), []).append(name)
    lines = [(option, _by_value(names, option, settings)) for (option, _), names in found.items()]
    return sorted((line for line in lines if line[1]), key=lambda line: -len(line[1]))


def _by_value(names: Sequence[str], option: str, settings: Mapping[str, PluginSpec]) -> list[str]:
    values = {name: settings[name].options[option] for name in names}
    return sorted(names, key=values.__getitem__) if len(set(values.values())) > 1 else []


def titled(records: Iterable[Record]) -> list[Record]:
    """Copy the records, with the name to show in `labels.defense`, and what stood there in `labels.argument`.

    A record that has been through here keeps its name. No two defenses get the same.
    """
    records = list(records)
    by_age = sorted(records, key=lambda record: str(record.environment.get("created", "")))
    settings = {argument(record): record.spec.defense for record in by_age}
    labelled = [record for record in by_age if record.labels.short and OLDER not in record.labels.defense]
    shorts = {argument(record): record.labels.short for record in labelled if argument(record) not in (CONTROL, FLOOR)}
    swept: dict[str, set[str]] = {name: set() for name in settings}
    for option, members in sweeps(settings):
        for name in members:
            swept[name].add(option)
    shared = Counter(shorts.values())
    names = {}
    for name, spec in settings.items():
        values = {option: value for option, value in spec.options.items() if option in swept[name]}
        if short := shorts.get(name):
            names[name] = unparse(short, values if shared[short] > 1 else {})
        else:
            given = set(spec.chosen)
            shown = {key: value for key, value in spec.options.items() if key in given or key in values}
            names[name] = unparse(spec.name, shown) if values.keys() - given else name
    taken = Counter([*names.values(), *({CONTROL, FLOOR} - names.keys())])
    for name, title in names.items():
        if taken[title] > 1:
            names[name] = f"{shorts[name]} ({name})" if name in shorts else name
    return [record if record.labels.argument else _renamed(record, names[argument(record)]) for record in records]


def argument(record: Record) -> str:
    """Return what `--defense` takes to give the record's defense."""
    return record.labels.argument or record.labels.defense


def _renamed(record: Record, name: str) -> Record:
    if name == record.labels.defense:
        return record
    labels = record.labels.model_copy(update={"defense": name, "argument": record.labels.defense})
    return record.model_copy(update={"labels": labels})
