"""The options that the training loop reads."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from .._internal.options import Options, Share

LEARNING_RATE, TUNED_WIDTH = 1.5e-3, 576
NARROW = 768
"""The widest model that takes every default as it is."""


class TrainingOptions(Options):
    """Give it, or a subclass with options for your loss, as a defense's `training_options`."""

    learning_rate: PositiveFloat = LEARNING_RATE
    """AdamW's peak rate. It falls along a cosine. On a model wider than 768, the default is times 576 / width."""
    batch: PositiveInt = 8
    """Sequences in a step, over all processes."""
    tokens: Annotated[int, Field(ge=2)] = 32
    """The length of a sequence."""
    openings: Share = 0.75
    """The share of batches that begin with unprotected text, as behind a chat template or few-shot examples."""
    random_tokens: Share = 0.0
    """The share of tokens replaced by uniformly random ones, as rare tokens are the private ones."""
    accumulation: PositiveInt | None = None
    """The parts in which a process takes its share of the batch (default: 1). More need less memory."""
    validations: PositiveInt = 40
    """How often to validate and save, at most."""
    validation_tokens: PositiveInt | None = None
    """The held-out tokens of a validation (default: 3,072, and on a CPU fewer for a model wider than 768)."""

    @classmethod
    def among(cls, options: Options) -> "TrainingOptions":
        """Those of these options that another class has too, and the defaults of the rest."""
        return cls(**{name: value for name, value in options if name in cls.model_fields and value is not None})
