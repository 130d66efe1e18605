"""A search of `auto` as one cell of a baseline: what was asked, and each rate's worst value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._internal.storage import digest
from ..assessment.measured import ATTACK_RATES
from ..assessment.selection import age, grouped
from ..data.prompt_sets import PromptSet
from ..records.schema import CONTROL, SAMPLING, SCHEMA, Labels, PluginSpec, Record, Sample, Status, scored_rates
from ..registry.arguments import CONFIRMING, LEAST, Auto, unparse
from ..scoring.worst import LOW, is_finalist, is_trial, worst
from .secrets import list_secrets

AUTO = "auto"

Loader = Callable[[Record], PromptSet]
"""Gives the prompts that a record's settings name."""


def is_search(record: Record) -> bool:
    return record.spec.attack is not None and record.spec.attack.name == AUTO


def conditions(record: Record) -> str:
    """Give what the records of one search share with its controls."""
    spec = record.spec
    data = {name: value for name, value in spec.data.items() if name not in SAMPLING}
    return digest(spec.model, data, spec.seed, spec.key_scope, spec.known, spec.sends)


def subject(record: Record) -> str:
    """Give what the records of one search share."""
    return digest(conditions(record), record.spec.defense.model_dump(mode="json"))


def asked_for(finalist: Record) -> list[Any]:
    """Give the options and the limit that a finalist's search was asked for."""
    return [finalist.contents[AUTO].get(name) for name in ("options", "limit")]


def as_search(records: Sequence[Record], options: dict[str, Any], prompts: PromptSet | None) -> Record:
    """Make one record of those that a search gave for one defense. It was asked to search on `prompts`.

    Without `prompts`, it is asked for the sample of its largest finalist, and lists no secrets. Its details have the
    `controls` of the attacks that its rates rest on, as a fall in a rate means nothing if one of those is broken.
    """
    base = max(records, key=lambda record: (is_finalist(record), record.spec.data["count"]))
    spec = base.spec.model_copy(deep=True)
    spec.attack = PluginSpec(name=AUTO, options=options, chosen=list(options))
    found = {rate: reading for rate in (*ATTACK_RATES, *scored_rates(records)) if (reading := worst(records, rate))}
    decisive = [record for record in records if is_finalist(record) or (record.identifies and record.status == "ok")]
    controls = [_control_of(record) for record in decisive if not record.is_control]
    details: dict[str, Any] = {
        "controls": controls,
        "finalists": sorted({control.labels.task for control in controls}),
        "strongest": {rate: reading.record.labels.task for rate, reading in found.items()},
    }
    if prompts is not None:
        spec.data = {name: value for name, value in spec.data.items() if name not in SAMPLING} | prompts.description
        if not _is_sample_of(base, prompts):  # the data changed since the record, and the next check must say so
            spec.data["content"] = base.spec.data["content"]
        elif "secret" in found and not base.is_control:
            details |= list_secrets(_placed(records, prompts))
    kept = ("defense", "stopwords", "public_data", "scoring")
    contents = {name: base.contents[name] for name in kept if name in base.contents}
    contents["attack"] = {"source": digest(base.contents.get(AUTO, {}).get("attacks"))}
    status, reason = _status(records)
    return Record(
        schema=SCHEMA,
        id=base.id,
        status=status,
        reason=reason,
        spec=spec,
        labels=base.labels.model_copy(update={"task": unparse(AUTO, options), "task_variant": "", "access": None}),
        metrics={rate: reading.metric for rate, reading in found.items()},
        scores={label: score for record in records for label, score in record.scores.items()},
        flags=base.flags,
        details=details,
        contents=contents,
        environment=base.environment,
    )


def search_of(records: Sequence[Record], load: Loader | None) -> Record:
    """Make the record of a search from its records, whose finalists say what was asked."""
    finalist = max(filter(is_finalist, records), key=lambda record: record.spec.data["count"])
    contest = finalist.contents[AUTO]
    options = contest["options"] if "options" in contest else _released_options(finalist)
    asked = finalist.model_copy(update={"samples": []}).model_copy(deep=True)
    asked.spec.data["limit"] = contest.get("limit", asked.spec.data.get("limit"))
    return as_search(records, options, load(asked) if load else None)


def fold_searches(records: Sequence[Record], load: Loader | None = None) -> list[Record]:
    """Put one record in the place of each search's finalists and trials, among records of unknown runs.

    A record that may as well have been asked for by name counts towards the search, and also stays.
    """

    def contest(finalist: Record) -> object:
        return subject(finalist), finalist.spec.keys, asked_for(finalist)

    searches, folded = [], set()
    for finalists in grouped(filter(is_finalist, records), contest):
        newest = max(finalists, key=age)
        entrants = [record for record in records if _took_part(record, newest)]
        search = search_of([record for record in finalists + entrants if _is_as_new(record, newest)], load)
        searches.append(search)
        folded |= {record.id for record in entrants if is_trial(record, finalists)}
        if load:  # a trial may run on chosen prompts, which no check could take again, and so may its control
            prompts = load(search)
            controls = [record for record in records if record.is_control and conditions(record) == conditions(search)]
            sizes = {record.contents[AUTO]["prompts"] for record in finalists}
            tried = [record for record in entrants + controls if record.spec.data["count"] in sizes]
            folded |= {record.id for record in tried if not _is_sample_of(record, prompts)}
    return [record for record in records if not (is_finalist(record) or record.id in folded)] + searches


def _control_of(record: Record) -> Record:
    """Describe the cell that shows whether a record's attack works. A finalist's has as many prompts as a trial."""
    control = record.model_copy(update={"samples": []}).model_copy(deep=True)
    control.spec.defense, control.spec.keys = PluginSpec(name=CONTROL, chosen=[]), 1
    if contest := control.contents.pop(AUTO, None):
        control.spec.data["limit"] = contest["prompts"]
    control.labels = Labels(defense=CONTROL, task=record.labels.task, role="control")
    control.contents["defense"] = {}
    return control


def _released_options(winner: Record) -> dict[str, Any]:
    """An earlier release stored no options, but the entrants and the sizes that came of them."""
    contest, count, defaults = winner.contents[AUTO], winner.spec.data["count"], Auto()
    options: dict[str, Any] = {}
    if winner.labels.kind == "embedding" and "inverter" not in contest["attacks"]:
        options["access"] = "weights" if "vocab-match:layer=1" in contest["attacks"] else "table"
    if contest["prompts"] != min(defaults.prompts, count):
        options["prompts"] = contest["prompts"]
    is_broken = (winner.value("leaked") or 0) >= LOW
    if count > (CONFIRMING if is_broken else LEAST):  # a search of today may stop short of the stored sample
        options["least"] = count
    return options


def _took_part(record: Record, finalist: Record) -> bool:
    if is_finalist(record) or not record.spec.attack or subject(record) != subject(finalist):
        return False
    if record.identifies:
        return not record.spec.attack.chosen
    contest = finalist.contents[AUTO]
    # An earlier release did not mark the attack that it went on with for the secrets alone.
    most = contest["prompts"] if "options" in contest else finalist.spec.data["count"]
    is_entrant = record.labels.task in contest["attacks"] and record.spec.keys == finalist.spec.keys
    return is_entrant and record.spec.data["count"] <= most


def _is_as_new(record: Record, finalist: Record) -> bool:
    """A folder may also hold the searches of the defense's earlier code."""
    return all(record.contents.get(name) == finalist.contents.get(name) for name in ("defense", "scoring"))


def _status(records: Sequence[Record]) -> tuple[Status, str | None]:
    """An attack that fails makes a defense look better, so it fails the search."""
    for record in records:
        if record.status == "failed":
            return "failed", record.reason
        if unloaded := record.contents.get(AUTO, {}).get("unloaded"):
            return "failed", f"auto could not load {', '.join(unloaded)}. Mend or uninstall it."
    finalists = list(filter(is_finalist, records))
    for record in finalists or records:
        if record.status != "ok":
            return record.status, record.reason
    return "ok", None


def _is_sample_of(record: Record, prompts: PromptSet) -> bool:
    data = record.spec.data
    if data["content"] == prompts.description["content"]:
        return True
    return bool(data["content"] == prompts.sample(data["count"], record.spec.seed).description["content"])


def _placed(records: Sequence[Record], prompts: PromptSet) -> Iterator[tuple[int, Sample]]:
    """Yield each sample with its prompt's index among all, as the attacks ran on samples of several sizes."""
    by_place = {prompt.place: index for index, prompt in enumerate(prompts.prompts) if prompt.place}
    by_text = {prompt.text: index for index, prompt in enumerate(prompts.prompts)}
    for record in records:
        if record.identifies:
            continue
        if _is_sample_of(record, prompts):
            taken = prompts.sample(record.spec.data["count"], record.spec.seed).prompts
            indices = [by_place.get(prompt.place or "", by_text[prompt.text]) for prompt in taken]
            yield from ((indices[sample.index], sample) for sample in record.samples)
        else:
            yield from ((by_place[sample.place], sample) for sample in record.samples if sample.place in by_place)
