"""The time and the bytes that a defense adds to a request: Table 4 and appendix D.5 of the OSNIP paper."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import PositiveInt

from osnip_bench import Benchmark, Client, Measure, Split, Value
from osnip_bench._unstable import ALPACA

PROMPTS = 2_000
OF_SERVER = ("generate_ms", "generate_ms_p95", "perturb_share", "withheld")


class Latency(Benchmark):
    """Time to protect a prompt and to post-process the answer, and the bytes sent. It times generation on request.

    The prompts go one at a time, after a warm-up. Run nothing else on the machine meanwhile: `busy` counts the prompts
    on which other programs held the client up, and `withheld` those on which they kept holding up the server.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {
        "perturb_ms": Measure("median", "number"),
        "perturb_ms_p95": Measure("p95", "number"),
        "generate_ms": Measure("median", "number"),
        "generate_ms_p95": Measure("p95", "number"),
        "postprocess_ms": Measure("median", "number"),
        "postprocess_ms_p95": Measure("p95", "number"),
        "perturb_share": Measure("median", "rate"),
        "bytes": Measure("mean", "number"),
        "setup_s": Measure("median", "number"),
        "busy": Measure("sum", "count"),
        "withheld": Measure("sum", "count"),
    }
    batch_size = 1

    prompts: Literal["alpaca", "data"] = "alpaca"
    """alpaca, as in the paper, or data: the prompts of `--data`."""
    tokens: PositiveInt = 64
    """The client cuts each prompt to this length, and the server cuts or pads what it receives to it."""
    new_tokens: PositiveInt = 32
    """The length of the answer. The server generates exactly this many, even past an end of text."""
    generate: bool = False
    """Also time the server. Without it, the beginning of the text that was sent stands in for the answer."""

    def metrics(self) -> Mapping[str, Measure]:
        return {name: measure for name, measure in self.measures.items() if self.generate or name not in OF_SERVER}

    def datasets(self) -> Sequence[Split]:
        return [ALPACA] if self.prompts == "alpaca" else []

    def fingerprint(self) -> dict[str, str]:
        return {"hardware": self.context.hardware}

    def samples(self) -> list[str]:
        """Chosen by content, so that the dataset's order does not matter."""
        texts = self.context.alpaca() if self.prompts == "alpaca" else self.context.prompts()
        return sorted(set(texts), key=lambda text: hashlib.sha256(text.encode()).digest())[:PROMPTS]

    def evaluate(self, client: Client, batch: Sequence[str]) -> list[dict[str, Value]]:
        return [self._measure(client, text) for text in batch]

    def _measure(self, client: Client, text: str) -> dict[str, Value]:
        timing = client.time(text, self.tokens, self.new_tokens, self.generate)
        parts = {"perturb": timing.perturb, "generate": timing.generate, "postprocess": timing.postprocess}
        values: dict[str, Value] = {
            f"{part}_{unit}": None if seconds is None else 1000 * seconds
            for part, seconds in parts.items()
            for unit in ("ms", "ms_p95")
        }
        values["perturb_share"] = timing.perturb / timing.generate if timing.generate else None
        values |= {"bytes": timing.bytes, "setup_s": client.setup_seconds}
        values |= {"busy": float(timing.busy), "withheld": float(timing.generate is None)}
        return {name: values[name] for name in self.metrics()}
