"""The runs behind each of the paper's tables, at sizes that suit a CPU, with their downloads and their time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._internal.errors import InputError
from .._internal.settings import DEFAULT_MODEL, Settings, is_folder_name, split_revision
from ..assessment.selection import CLOSED_TASKS
from ..data.corpora import ALPACA, ARC, SCIQ, WIKITEXT_103
from ..data.hub import Split
from ..model.files import ModelFiles
from ..registry import loading
from ..registry.calls import ask
from .tables import ABLATION, CHALLENGING

OSNIP = "OSNIP"
ENCRYPTORS = ("osnip:checkpoint=paper-chat", "osnip:checkpoint=chat-1.7b", "osnip")
"""The first that fits the model stands for the paper's method."""
BASELINES = {"Cape": "cape:context=32", "DynText": "dyntext", "InferDPT": "inferdpt"}
ABLATIONS = {"No key": "osnip:checkpoint=no-key", "No diversity loss": "osnip:checkpoint=no-diversity"}
VARIANTS = {"InferDPT variant": "inferdpt:oov=keep,keep_stopwords=true"}
_FROM_SCRATCH = "osnip:checkpoint=paper"
TRAININGS = {"2": [_FROM_SCRATCH], "8": [_FROM_SCRATCH, "osnip:checkpoint=chat-360m", "osnip:checkpoint=chat-1.7b"]}
"""By figure, the encryptors whose logs it draws."""

_LEXICON = "openai-community/gpt2"
_MODELS_OF = {
    "Cape": "google-bert/bert-base-uncased",
    "DynText": _LEXICON,
    "InferDPT": _LEXICON,
    "cnn_dailymail": "FacebookAI/roberta-large",
}
_SIZES = {
    DEFAULT_MODEL: "270 MB",
    _MODELS_OF["Cape"]: "440 MB",
    _LEXICON: "550 MB",
    _MODELS_OF["cnn_dailymail"]: "1.4 GB",
    str(WIKITEXT_103): "500 MB",
}
_CORPORA = {"alpaca": [ALPACA], "composite": [ALPACA, *ARC, SCIQ, WIKITEXT_103]}


@dataclass(frozen=True, eq=False)
class Experiment:
    """An experiment is one call of `run`. Tables that need the same one share its records."""

    name: str
    limit: int
    seconds: float
    """For one sample under all its methods, on one core with the default model: from the reference records."""
    attacks: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    methods: Sequence[str] = (*BASELINES, OSNIP)
    settings: dict[str, Any] = field(default_factory=dict)

    def benchmarks_for(self, given: dict[str, Any]) -> list[str]:
        """List the benchmarks. With `--data`, latency is timed on that too."""
        return [f"{name}:prompts=data" if name == "latency" and "data" in given else name for name in self.benchmarks]

    def splits(self, given: dict[str, Any]) -> list[Split]:
        """List the Hub datasets that it reads, under the user's settings."""
        groups = (group for name in self.benchmarks_for(given) for group in loading.create("benchmark", name))
        splits = [split for group in groups for member in ask(group, "expand") for split in ask(member, "datasets")]
        return splits + (_CORPORA.get(str((self.settings | given).get("data")), []) if self.attacks else [])


_ALPACA = {"data": "alpaca"}
KNN = Experiment("KNN", 200, 0.7, ["knn:k=100"], settings=_ALPACA)
KNN_CHECK = Experiment("KNN on InferDPT's variant", KNN.limit, 0.05, KNN.attacks, (), [*VARIANTS], _ALPACA)
_HARD = Experiment("the challenging tasks", 20, 10, benchmarks=CHALLENGING)
_EASY = Experiment("the other tasks", _HARD.limit, 31, (), [task for task in CLOSED_TASKS if task not in CHALLENGING])
_PERPLEXITY = Experiment("perplexity", 10, 32, benchmarks=["wikitext"])
_SUMMARIES = Experiment("summaries", 5, 110, benchmarks=["cnn_dailymail"])
_LATENCY = Experiment("latency", 20, 5, benchmarks=["latency"])
_MATCHING = Experiment("vocabulary matching", 4, 220, ["vocab-match"], (), [OSNIP], {"data": "composite", "keys": 1})
_ONE_KEY = {"key_scope": "user", "known": 0}  # the paper's attacker knows no prompt
_KEYS = Experiment("keys", 200, 0.2, [*ABLATION], (), [*ABLATIONS, OSNIP], _ALPACA | _ONE_KEY)
CASE_STUDY = Experiment("the case study", 1, 110, benchmarks=_SUMMARIES.benchmarks)
COSINE = Experiment("noise", 10, 30, ["knn", "vocab-match:layer=1"], (), [OSNIP], _ALPACA)
TABLES = {
    "1": [KNN, _EASY, _HARD],
    "2": [_PERPLEXITY],
    "3": [_SUMMARIES],
    "4": [_HARD, _PERPLEXITY, _SUMMARIES, _LATENCY],
    "5": [KNN, KNN_CHECK],
    "6": [_MATCHING],
    "7": [_KEYS],
    "8": [CASE_STUDY],
}


def forecast(experiments: Sequence[Experiment], model: str | None, given: dict[str, Any]) -> list[str]:
    """Say what will be downloaded and how long it will take. `model` is None if none is needed. It fetches nothing."""
    parts = [name for e in experiments for name in (*e.methods, *(() if e is CASE_STUDY else e.benchmarks))]
    models = filter(None, [model, *map(_MODELS_OF.get, parts)])
    wanted = [name for name in dict.fromkeys(models) if not _is_at_hand(name)]
    if Settings(**given).data_dir is None:
        wanted += [str(split) for split in _splits(experiments, given) if not split.is_cached()]
    downloads = ", ".join(f"{name} ({_SIZES[name]})" if name in _SIZES else name for name in wanted)
    limit = Settings(**given).limit
    seconds = 30 + sum(e.seconds * (e.limit if e is CASE_STUDY else limit or e.limit) for e in experiments)
    minutes = max(1, round(seconds / 1.5 / 60))  # a second core adds about half
    duration = f"{minutes / 60:.0f} hours" if minutes >= 120 else "a minute" if minutes == 1 else f"{minutes} minutes"
    basis = "" if model in (None, DEFAULT_MODEL) else " with the default model, and longer with a larger one"
    return [
        f"To download: {downloads or 'nothing'}.",
        f"This takes about {duration} on two CPU cores{basis}. Nothing is trained, and finished cells are reused.",
    ]


def require_datasets(experiments: Sequence[Experiment], given: dict[str, Any]) -> None:
    """Fetch the datasets now, so that a missing one is named before any cell runs."""
    data_dir = Settings(**given).data_dir
    for split in _splits(experiments, given):
        try:
            if not (data_dir and split == WIKITEXT_103):  # its small splits stand in for it in a mirror
                split.require(data_dir)
        except InputError as error:
            raise InputError(f"{error} With --data builtin, Tables 5 to 7 and the figures need no dataset.") from error


def _splits(experiments: Sequence[Experiment], given: dict[str, Any]) -> list[Split]:
    return list(dict.fromkeys(split for experiment in experiments for split in experiment.splits(given)))


def _is_at_hand(model: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    files = ModelFiles(model)
    if files.is_local or is_folder_name(files.name):
        return True
    weights = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    try:
        found = [try_to_load_from_cache(files.name, file, revision=split_revision(model)[1]) for file in weights]
    except ValueError:  # no name on the Hub, which loading it will say
        return False
    return any(isinstance(path, str) for path in found)
