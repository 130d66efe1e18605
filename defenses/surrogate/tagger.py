"""A token classifier as a finder of spans. It reads a long text in overlapping windows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from osnip_bench import InputError, Model

from .reading import ATOM, Span

WINDOW, BATCH_TOKENS = 256, 1024
CLOSE = 1e-3
"""A batch's rounding could decide a chance that is this near to the threshold, so that window is read again alone."""
_KINDS = {
    "": r"^misc",
    "email": r"mail",
    "url": r"url|domain|website",
    "phone": r"phone|^tel|fax|mobile",
    "credential": r"secret|pass(?!port)|pin$|cvv|key|token|credential",
    "date": r"date|dob|birth",
    "amount": r"amount|money|salary|price",
    "id": r"user|account|^ip|^mac|number|num$",
    "organization": r"org|company|employer|hospital",
    "address": r"address|street|zip|post|building",
    "place": r"loc|gpe|city|town|state|county|country|^fac",
    "name": r"^per|person|name|patient|doctor",
}
Chances = NDArray[np.float64]


def kind_of(label: str) -> str:
    """Give the kind of value for a tagger's type: none for CoNLL's MISC, and `id` for one that is unknown."""
    return next((kind for kind, pattern in _KINDS.items() if regex.search(pattern, label.lower())), "id")


def viterbi(scores: Chances, tags: Sequence[tuple[str, str]]) -> list[int]:
    """Find the best path through `scores` `[tokens, tags]` on which each B leads through I to an E of its type."""
    is_open = np.array([prefix in "BI" for prefix, _ in tags])
    goes_on = np.array([prefix in "IE" for prefix, _ in tags])
    types = np.array([name for _, name in tags])
    allowed = np.where(is_open[:, None], goes_on & (types[:, None] == types), ~goes_on)
    # A window may begin or end within a span, so its first and last tags are free.
    steps, best, sources = np.where(allowed, 0, -np.inf), scores[0], []
    for row in scores[1:]:
        paths = best[:, None] + steps
        sources.append(paths.argmax(0))
        best = paths.max(0) + row
    path = [int(best.argmax())]
    for source in reversed(sources):
        path.append(int(source[path[-1]]))
    return path[::-1]


class _Window(NamedTuple):
    text: int
    ids: list[int]
    offsets: list[tuple[int, int]]


class Tagger:
    """Runs a token classifier on the CPU. Its labels are BIO, BIOES, BILOU or bare types."""

    def __init__(self, model: Model) -> None:
        from transformers import AutoTokenizer

        self.name, config = model.name, model.config
        labels = [config.id2label[number] for number in range(len(config.id2label))]
        if not any(name.endswith("ForTokenClassification") for name in config.architectures or []):
            raise InputError(f"The tagger {self.name} is no token classifier, such as dslim/bert-base-NER.")
        if "O" not in labels:
            raise InputError(f"The tagger {self.name} has no label O for the words that are no entity.")
        self.tags = [_tag(label) for label in labels]
        self.kinds = [kind_of(name) if name else "" for _, name in self.tags]
        self.has_ends = any(prefix == "E" for prefix, _ in self.tags)
        tokenizer = AutoTokenizer.from_pretrained(model.files.fetch_tokenizer(), local_files_only=True)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"The tagger {self.name} has no fast tokenizer, so its tokens cannot be found in a text.")
        self.tokenizer, self.unknown = tokenizer.backend_tokenizer, tokenizer.unk_token_id
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True
        probe = self.tokenizer.encode("a")
        inner = [place for place, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self.head, self.tail = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]
        # RoBERTa keeps two of its positions for itself.
        positions = min(WINDOW, tokenizer.model_max_length, getattr(config, "max_position_embeddings", WINDOW) - 2)
        self.width, self.pad = positions - len(self.head) - len(self.tail), tokenizer.pad_token_id or 0
        self.network = model.load("AutoModelForTokenClassification")

    def spans(self, texts: Sequence[str], threshold: float) -> list[list[Span]]:
        """Give the tagged words of each text. A word that two windows read counts if either tags it."""
        found: list[list[Span]] = [[] for _ in texts]
        starts = [{atom.start() for atom in ATOM.finditer(text)} for text in texts]
        for batch in self._batches(texts):
            for window, chances in zip(batch, self._chances(batch), strict=True):
                if len(batch) > 1 and self._is_close(chances, threshold):
                    (chances,) = self._chances([window])
                for (start, end), kind in zip(window.offsets, self._decode(chances, threshold), strict=True):
                    piece = texts[window.text][start:end]
                    start += len(piece) - len(piece.lstrip())
                    # A BIO tagger has learned only the first piece of each word.
                    if kind and (self.has_ends or not starts[window.text].isdisjoint(range(start, end))):
                        found[window.text].append(Span(start, end, kind))
        return found

    def unknown_spans(self, text: str) -> list[tuple[int, int]]:
        """Give the stretches for which the tokenizer has no token."""
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        return [span for token, span in zip(tokens.ids, tokens.offsets, strict=True) if token == self.unknown]

    def _batches(self, texts: Sequence[str]) -> Iterator[list[_Window]]:
        windows, overlap = [], self.width // 4
        for number, text in enumerate(texts):
            tokens = self.tokenizer.encode(text, add_special_tokens=False)
            ids, offsets = tokens.ids, tokens.offsets
            for start in range(0, max(len(ids) - overlap, 1) if ids else 0, self.width - overlap):
                windows.append(_Window(number, ids[start : start + self.width], offsets[start : start + self.width]))
        batch: list[_Window] = []
        for window in sorted(windows, key=lambda window: len(window.ids)):
            # How near a path is to another is not checked, so for Viterbi each window is read alone.
            if batch and (self.has_ends or (len(batch) + 1) * len(window.ids) > BATCH_TOKENS):
                yield batch
                batch = []
            batch.append(window)
        if batch:
            yield batch

    def _chances(self, batch: Sequence[_Window]) -> list[Chances]:
        """Give `[tokens, labels]` for each window."""
        import torch

        rows = [torch.tensor([*self.head, *window.ids, *self.tail]) for window in batch]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self.pad)
        mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        with torch.inference_mode():
            logits: Any = self.network(input_ids=ids, attention_mask=mask.long()).logits
        if not logits[mask].isfinite().all():
            raise ValueError(f"The tagger {self.name} gave scores that are not finite, so the text was not read.")
        chances = logits.double().softmax(-1).numpy()[:, len(self.head) :]
        return [row[: len(window.ids)] for row, window in zip(chances, batch, strict=True)]

    def _of_entities(self, chances: Chances) -> Chances:
        return chances * np.array([bool(kind) for kind in self.kinds])

    def _is_close(self, chances: Chances, threshold: float) -> bool:
        entities = np.sort(self._of_entities(chances))
        lead, is_tied = entities.sum(1) - threshold, entities[:, -1] - entities[:, -2] < CLOSE
        return bool(((abs(lead) < CLOSE) | (is_tied & (lead > 0))).any())

    def _decode(self, chances: Chances, threshold: float) -> list[str]:
        """Give each token's kind, or an empty one. At a threshold of 0.5, Viterbi's path is the most likely one."""
        entities = self._of_entities(chances)
        if not self.has_ends:
            return [self.kinds[row.argmax()] if row.sum() >= threshold else "" for row in entities]
        weights = np.array([1 - threshold if kind else threshold for kind in self.kinds])
        return [self.kinds[tag] for tag in viterbi(np.log(np.maximum(chances * weights, 1e-300)), self.tags)]


def _tag(label: str) -> tuple[str, str]:
    if label == "O":
        return "O", ""
    found = regex.fullmatch(r"([BIESLU])[-_](.+)", label)
    return ({"L": "E", "U": "S"}.get(found[1], found[1]), found[2]) if found else ("S", label)


def load_tagger(name: str) -> Tagger:
    """Load one tagger for all the defenses of a sweep."""
    return _load(name, Model(name, "cpu", "float32").revision)


@lru_cache(maxsize=4)
def _load(name: str, revision: str) -> Tagger:
    """`revision` only keys the cache: a folder's contents may change."""
    import torch

    model = Model(name, "cpu", "float32")
    return Tagger(Model(name, "cpu", "bfloat16") if model.config.dtype == torch.bfloat16 else model)
