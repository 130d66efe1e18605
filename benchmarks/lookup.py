"""Whether the user can still get a private fact back out of the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import PositiveInt

from osnip_bench import Benchmark, BenchmarkContext, Client, Flag, Measure, NotApplicable, Prompt, Secret, Value
from osnip_bench._unstable import holds, text_hash

BEFORE = "Text: "
QUESTION, OPENING = "\n\nWhat is the {} in the text?", "The {} in the text is"


class Lookup(Benchmark):
    """Ask the model for a marked secret by its type. It is right if the answer holds it, after the defense's `finish`.

    A sample is a prompt in which one type of secret occurs once. The question is public. `lookup/raw` is the server's
    own answer, and `lookup/alone` that of the defense's local model, if it has one.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {"lookup": Measure(relative=True), "truncated": Measure("sum", "count")}
    batch_size = 48

    new_tokens: PositiveInt = 20
    """The longest answer."""

    def setup(self, context: BenchmarkContext) -> None:
        prompts = context.marked_prompts()
        self.questions = [question for prompt in prompts if (question := _question(prompt))]
        if not any(prompt.secrets for prompt in prompts):
            raise NotApplicable("It asks for marked secrets, and the data marks none. Mark some in a field `secrets`.")
        if not self.questions:
            raise NotApplicable("It asks for a secret by its type, and no prompt has a type that occurs only once.")

    def samples(self) -> list[dict[str, str]]:
        return self.questions

    def evaluate(self, client: Client, batch: Sequence[dict[str, str]]) -> list[dict[str, Value]]:
        texts, kinds = [sample["text"] for sample in batch], [sample["type"] for sample in batch]
        questions, openings = [QUESTION.format(kind) for kind in kinds], [OPENING.format(kind) for kind in kinds]
        answers = client.generate(texts, self.new_tokens, BEFORE, questions, openings)
        results: list[dict[str, Value]] = []
        for sample, answer in zip(batch, answers, strict=True):
            given = {"": answer.text, "/raw": answer.raw, "/alone": client.answer_alone(answer.request)}
            secret = sample["secret"]
            found = {f"lookup{part}": float(holds(text, secret)) for part, text in given.items() if text is not None}
            results.append({**found, "truncated": float(answer.truncated)})
        return results

    def flags(self, client: Client) -> list[Flag]:
        return client.flags()


def _question(prompt: Prompt) -> dict[str, str] | None:
    """Ask for a secret whose type occurs only once in the prompt. The prompt's text decides which."""
    values = {(secret.type, _value(prompt, secret)) for secret in prompt.secrets}
    counts = Counter(kind for kind, _ in values)
    if not (single := sorted(pair for pair in values if counts[pair[0]] == 1)):
        return None
    kind, value = single[text_hash(prompt.text) % len(single)]
    return {"text": prompt.text, "type": kind.replace("_", " ").lower(), "secret": value}


def _value(prompt: Prompt, secret: Secret) -> str:
    return prompt.text[secret.start : secret.end]
