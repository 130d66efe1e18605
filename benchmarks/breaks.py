"""What a sanitizer ruins: harmless words, the way back, one stand-in for one secret, and JSON."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, ClassVar

from osnip_bench import Benchmark, BenchmarkContext, Client, Conversation, Exchange, Measure, Prompt, Rewrite, Value
from osnip_bench._unstable import Spans, digest, is_stop_word, words

from ._echo import AS_SENT, STREAMED, TOOL_CALL, Echo, Outcomes
from ._placeholders import TYPE_WORDS, label_words, type_of
from ._requests import arrived, keys_of, parsed, tool_texts
from ._stand_ins import SentText, Span, StandIn, marked_spans


class Breaks(Benchmark):
    """Measure what a text defense breaks. It needs no model, as the answer is an echo of what was sent.

    A sample is a conversation or a plain prompt. `removed` is the share of the unmarked content words that changed,
    and `touched` of the samples with no marks. `restored` is the share of the hidden secrets that come back in every
    form of the answer, `consistent` of the repeated secrets that keep a stand-in of their own, and `valid` of the
    JSON that keeps its keys.
    """

    result_version = 1
    uses_model = False
    saves_text = True
    measures: ClassVar[Mapping[str, Measure]] = {
        "removed": Measure(divided=True),
        "touched": Measure(),
        "restored": Measure(),
        "consistent": Measure(),
        "valid": Measure(),
        "blocked": Measure("sum", "count"),
    }
    batch_size = 32

    def setup(self, context: BenchmarkContext) -> None:
        conversations = context.conversations()
        self.listed = list(map(_sample, conversations))
        self.prompts = {sample["content"]: prompts for sample, prompts in zip(self.listed, conversations, strict=True)}
        types = {secret.type for prompts in conversations for prompt in prompts for secret in prompt.secrets}
        self.type_words = TYPE_WORDS.union(*map(label_words, types))
        self.stop_words = context.stop_words()

    def samples(self) -> list[dict[str, Any]]:
        return self.listed

    def evaluate(self, client: Client, batch: Sequence[Mapping[str, Any]]) -> list[dict[str, Value | dict[str, Any]]]:
        conversations = [self.prompts[sample["content"]] for sample in batch]
        rewrites = iter(client.rewrites([prompt for prompts in conversations for prompt in prompts]))
        sent = [[SentText(prompt, next(rewrites)) for prompt in prompts] for prompts in conversations]
        return [self._measure(client, texts) for texts in sent]

    def _measure(self, client: Client, texts: Sequence[SentText]) -> dict[str, Value | dict[str, Any]]:
        harmless = [self._harmless(text.prompt) for text in texts]
        removed = [pair for text, spans in zip(texts, harmless, strict=True) for pair in self._removed(text, spans)]
        total = sum(map(len, harmless))
        trip = _RoundTrip(client, texts)
        is_clean = not any(text.prompt.secrets or text.prompt.unplaced or text.prompt.facts for text in texts)
        is_touched = trip.is_blocked or any(text.rewrite.edits for text in texts)
        return {
            "removed": (len(removed), total),
            **{f"removed/{kind}": (count, total) for kind, count in Counter(kind for _, kind in removed).items()},
            "touched": float(is_touched) if is_clean else None,
            **trip.restored(),
            "consistent": _consistent(
                [found for text in texts if not text.rewrite.blocked for found in text.stand_ins]
            ),
            "valid": trip.valid(),
            "blocked": float(trip.is_blocked),
            "saved": {"removed": [list(pair) for pair in removed]},
        }

    def _harmless(self, prompt: Prompt) -> list[Span]:
        """List the content words that touch no mark."""
        marks, stop_words = Spans(marked_spans(prompt)), self.stop_words(prompt.text)
        unmarked = (span for span in words(prompt.text) if not marks.overlapping(*span))
        return [span for span in unmarked if not is_stop_word(prompt.text[slice(*span)], stop_words)]

    def _removed(self, text: SentText, harmless: Sequence[Span]) -> list[tuple[str, str]]:
        """List those of the words that changed, each with the type of what took its place."""
        original, rewrite = text.prompt.text, text.rewrite
        if rewrite.blocked:
            return [(original[slice(*span)], "blocked") for span in harmless]
        if not (changed := [span for span in harmless if rewrite.touching(*span)]):
            return []
        # The alignment can take the EMAIL of a placeholder for the word "email" before it, which is still there.
        missing = Counter(original[slice(*span)] for span in words(original))
        missing.subtract(rewrite.text[slice(*span)] for span in words(rewrite.text))
        removed = []
        for span in changed:
            if missing[word := original[slice(*span)]] > 0:
                missing[word] -= 1
                removed.append((word, self._replacement(text, rewrite.follow(*span))))
        return removed

    def _replacement(self, text: SentText, image: Span) -> str:
        if placeholders := text.placeholders_at(*image):
            return type_of(placeholders[0], self.type_words)
        sent = text.rewrite.text[slice(*image)].strip()
        return "stand-in" if any(map(str.isalnum, sent.strip("xX"))) else "mask" if sent else "deleted"


def _sample(prompts: Sequence[Prompt]) -> dict[str, Any]:
    first = prompts[0]
    marks = [(prompt.part, list(map(astuple, prompt.secrets)), prompt.unplaced, prompt.facts) for prompt in prompts]
    conversation = first.conversation.digest if first.conversation else None
    return {"text": first.text, "conversation": conversation, "content": digest(conversation or first.text, marks)}


def _consistent(stand_ins: Sequence[StandIn]) -> tuple[int, int]:
    """Count the repeated secrets that keep a stand-in of their own, and all that were hidden at least once."""
    by_value: dict[str, list[StandIn]] = defaultdict(list)
    owners: dict[str, set[str]] = defaultdict(set)
    for stand_in in stand_ins:
        by_value[stand_in.replaces].append(stand_in)
        owners[stand_in.key].add(stand_in.replaces)
    kept = []
    for value, occurrences in by_value.items():
        if len({found.place for found in occurrences}) > 1 and any(found.is_hidden for found in occurrences):
            keys = {found.key for found in occurrences}
            is_one = any(key and all(key == found.key or key in found.around for found in occurrences) for key in keys)
            kept.append(is_one and all(_are_one(value, other) for key in keys for other in owners[key]))
    return sum(kept), len(kept)


def _are_one(value: str, other: str) -> bool:
    """Whether two values may name one thing, as "Ann" and "Ann Lee" do, or one number in two groupings."""
    return value in other or other in value or value.replace(" ", "") == other.replace(" ", "")


class _RoundTrip:
    """Sends a conversation's last request, and has an echo come back: once, or twice through a proxy that streams."""

    def __init__(self, client: Client, texts: Sequence[SentText]) -> None:
        self._client, self._texts, first = client, texts, texts[0].prompt
        self._chat = first.conversation or first.text
        before = tool_texts(first.conversation.request) if first.conversation else {("prompt", 0): first.text}
        self._json = {place: keys_of(value) for place, text in before.items() if (value := parsed(text)) is not None}
        self.is_blocked = any(text.rewrite.blocked for text in texts)
        self._exchange: Exchange | None = None
        self._forms: dict[str, Outcomes] = {}
        hides = any(stand_in.is_hidden for text in texts for stand_in in text.stand_ins)
        if self.is_blocked or not (hides or (self._json and first.conversation)):
            return
        self._exchange, self._forms = self._echo(stream=hides)
        if self._exchange and self._exchange.streamed:
            streamed, (self._exchange, self._forms) = self._forms, self._echo(stream=False)
            whole_calls = self._forms.get(TOOL_CALL, {})
            # A tool call that is not restored whole either is no fault of the stream.
            self._forms[STREAMED] = {
                secret: is_back and (streamed[TOOL_CALL][secret] or not whole_calls.get(secret))
                for secret, is_back in streamed.get(AS_SENT, {}).items()
            }
        self.is_blocked = self._exchange is None

    def restored(self) -> dict[str, Value]:
        if self.is_blocked:
            hidden = sum(text.rewrite.blocked or found.is_hidden for text in self._texts for found in text.stand_ins)
            return dict.fromkeys(("restored", f"restored/{AS_SENT}", f"restored/{TOOL_CALL}"), (0, hidden))
        always: Outcomes = {}
        for outcomes in self._forms.values():
            for secret, is_back in outcomes.items():
                always[secret] = is_back and always.get(secret, True)
        rates = {"restored": always} | {f"restored/{form}": outcomes for form, outcomes in self._forms.items()}
        return {name: (sum(outcomes.values()), len(outcomes)) for name, outcomes in rates.items() if outcomes}

    def valid(self) -> tuple[int, int]:
        if self.is_blocked:
            return 0, len(self._json)
        after = {("prompt", 0): self._texts[0].rewrite.text} | tool_texts(self._exchange.sent if self._exchange else {})
        return sum(keys_of(parsed(after.get(place))) == keys for place, keys in self._json.items()), len(self._json)

    def _echo(self, stream: bool) -> tuple[Exchange | None, dict[str, Outcomes]]:
        echoes: list[Echo] = []

        def answer(request: dict[str, Any]) -> dict[str, Any]:
            echoes.append(Echo(self._arrived(request)))
            return echoes[-1].message()

        exchange = self._client.exchange(self._chat, answer, stream)
        if exchange is None:
            return None, {}
        # A proxy may ask the server more than once, as to classify the request first.
        return exchange, next(echo for echo in echoes if echo.message() == exchange.raw).outcomes(exchange.final)

    def _arrived(self, request: Mapping[str, Any]) -> list[SentText]:
        """Take the texts with secrets from this request, whose stand-ins may not be those of an earlier one."""
        marked = {text.prompt.part: text for text in self._texts if text.prompt.secrets}
        conversation = Conversation.of(self._chat) if isinstance(self._chat, str) else self._chat
        found = arrived(conversation, request, {part: text.rewrite.text for part, text in marked.items()})
        return [
            text if sent in (None, text.rewrite.text) else SentText(text.prompt, Rewrite(text.prompt.text, sent or ""))
            for text, sent in zip(marked.values(), found.values(), strict=True)
        ]
