"""The options of `osnip-bench train --defense osnip`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from osnip_bench import Options, Share

# For options left out: the privacy weight, the diversity weight, and the batch.
_DEFAULTS = {"paper": (2.0, 1.0, 8), "fast": (0.5, 0.5, 16)}


class Recipe(Options):
    """Wide: the default on a model wider than 768."""

    recipe: Literal["paper", "fast"] = "fast"
    """paper: the paper's losses and nothing else. fast: match early hidden states, then polish with the paper's KL."""
    epsilon: Share = 0.15
    """The abs cosine between an embedding and its encryption that goes unpunished (eq. 15). Wide: 0.08."""
    margin: Annotated[float, Field(gt=0, le=2)] = 0.3
    """The distance wanted between two keys' outputs, over the embedding's length (eq. 19)."""
    keyed: bool = True
    """Whether the encryptor reads a key."""
    diversity: bool = True
    """Whether the diversity loss applies."""
    norm: Literal["token", "constant"] = "token"
    """token keeps each embedding's length (eq. 17). constant sends every token at the table's mean length."""
    privacy_weight: NonNegativeFloat | None = None
    """λ₁ (default: 2 for paper, 0.5 for fast). Wide: 2."""
    diversity_weight: NonNegativeFloat | None = None
    """λ₂ (default: 1 for paper, 0.5 for fast). Wide: 1."""
    ramp: PositiveInt = 200
    """paper: the steps over which λ₁ and λ₂ rise (eq. 21)."""
    gate_low: NonNegativeFloat = 0.3
    """paper: below this KL, λ₁ and λ₂ apply in full (eq. 22)."""
    gate_high: PositiveFloat = 0.8
    """paper: above this KL, they are off."""
    blocks: PositiveInt = 3
    """fast: the block whose output is matched. Wide: 2,048 / width, rounded, and at least 1."""
    random_tokens: Share = 0.25
    """fast: the share of tokens replaced by uniformly random ones, as rare tokens are the private ones."""
    polish: Share = 0.25
    """fast: the last share of the budget, which uses the paper's KL. Wide: 0 on a CPU."""
    openings: Share = 0.5
    """The share of sequences that begin with unprotected text, as behind a chat template or few-shot examples."""
    start: str | None = None
    """An encryptor to go on from, by shipped name or file, in place of fresh weights."""
    hidden: PositiveInt = 1024
    """The encryptor's hidden units."""
    learning_rate: PositiveFloat = 1.5e-3
    """AdamW's peak rate. It falls along a cosine. Wide: times 576 / width."""
    batch: PositiveInt | None = None
    """Sequences in a step, over all processes (default: 8 for paper, 16 for fast). Wide: 8."""
    tokens: Annotated[int, Field(ge=2)] = 24
    """The length of a sequence."""
    accumulation: PositiveInt | None = None
    """The parts in which a process takes its share of the batch (default: 1). More need less memory."""
    validations: PositiveInt = 40
    """How often to validate and save, at most."""
    checkpointing: bool = False
    """Compute the model's blocks again on the way back, which saves most of their memory."""

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.gate_low >= self.gate_high:
            raise ValueError(f"gate_low={self.gate_low} must lie below gate_high={self.gate_high}")
        for name, value in zip(("privacy_weight", "diversity_weight", "batch"), _DEFAULTS[self.recipe], strict=True):
            if getattr(self, name) is None:
                vars(self)[name] = value  # not as an attribute, which would count as the user's choice
        self.diversity = self.diversity and self.keyed
        return self

    @property
    def cosine_target(self) -> float:
        """The highest mean abs cosine at which an encryptor counts as having met `epsilon`."""
        return self.epsilon + 0.05
