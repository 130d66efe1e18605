"""Every built-in plug-in with tiny parts, for tests that compare one way of serving a model with another."""

import pytest
import tiny
import tiny_bert
import tiny_lexicon
import tiny_rewriters
import tiny_spacy
import tiny_tasks

from osnip_bench import run
from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import installed, is_built_in
from osnip_bench.testing.probes import write_sentences

USERS_OWN = {"pairs", "command", "http", "gateway"}
"""These defenses need a user's file, program or service. tests/defenses/test_sanitizers.py gives them one."""


def built_in(role):
    return [name for name, (point, *_) in installed(role).items() if is_built_in(point) and name not in USERS_OWN]


_MEMBERS = {loading.name_of(member) for member in loading.build("benchmark", "closed", {}).expand()}
DEFENSES, ATTACKS = built_in("defense"), built_in("attack")
BENCHMARKS = [name for name in built_in("benchmark") if name not in _MEMBERS]
"""The members of `closed` run with their group."""


class Everything:
    def __init__(self, folder):
        self.folder = folder
        self.mirror = tiny_tasks.build(tiny.build_mirror(folder / "mirror"))
        articles = [{"article": text, "highlights": text[:30]} for text in tiny.SENTENCES]
        tiny.write_split(self.mirror, cnn_dailymail.TEST, articles)
        bert, lexicon = tiny_bert.build(folder / "bert"), tiny_lexicon.build(folder / "lexicon.json")
        self.texts = write_sentences(folder, 4)
        self.options = dict.fromkeys(("inferdpt", "dyntext", "santext", "custext"), f"lexicon={lexicon}") | {
            "cape": f"local_model={bert},context=16",
            "bayes": "tokens=300",
            "beam": "width=2,candidates=32",
            "context": "words=500",
            "channel": "tokens=128,width=1",
            "sequence": "tokens=256,hidden=4,steps=2",
            "agree": "new_tokens=3,temperature=0",
            "kept": "tokens=3",
            "lookup": "new_tokens=2",
            "echo": "budget=0.5",
            "inverter": "tokens=500,hidden=8,steps=3",
            "vocab-match": "layer=3,audit=1",
            "cnn_dailymail": f"scorer={bert},layer=2,new_tokens=4",
            "fidelity": "tokens=4",
            "latency": "tokens=8,new_tokens=2",
            "lm-eval": "task=arc_easy",
            "wikitext": "window=64,stride=32",
        }

    def spec(self, name):
        if name == "presidio":  # only when asked for, as spaCy is slow to import
            return f"presidio:ner={tiny_spacy.build(self.folder / 'spacy')}"
        if name == "surrogate":
            return f"surrogate:tagger={tiny_bert.build_tagger(self.folder / 'tagger')}"
        if name in tiny_rewriters.BUILDERS:
            return f"{name}:local_model={tiny_rewriters.BUILDERS[name](self.folder / name)}"
        return f"{name}:{self.options[name]}" if name in self.options else name

    def run(self, model, attack=(), benchmark=(), defense=("gaussian", "santext")):
        """The records, by default under a defense of each kind. No cell may fail."""
        specs = ([self.spec(name) for name in names] for names in (defense, attack, benchmark))
        records = run(*specs, model=model, out=None, data_dir=self.mirror, limit=4, **self.texts)
        assert [record.reason for record in records if record.status == "failed"] == []
        return records


def numbers(records):
    """Each sample's values, but for the timings."""
    found = {
        (record.labels.defense, record.labels.task, sample.index, name): part / (whole or 1)
        for record in records
        for sample in record.samples
        for name, (part, whole) in sample.values.items()
        if record.spec.benchmark is None or record.spec.benchmark.name != "latency" or name == "bytes"
    }
    assert found
    return found


def close_to(records, tolerance=1e-4):
    return pytest.approx(numbers(records), rel=tolerance, abs=tolerance)
