"""Creating and setting up the embedding defenses that a figure shows."""

from collections.abc import Sequence
from pathlib import Path

from ..._internal.errors import InputError
from ..._internal.settings import Settings
from ...model.served import Model
from ...plugins.defense import EmbeddingDefense
from ...registry import loading
from ...registry.calls import ask
from ...runner.context import RunContext, Texts
from ...runner.routes import check_plugins
from ...serving.wires import wire_type


def embedding_defenses(arguments: Sequence[str]) -> list[EmbeddingDefense]:
    """Create the distinct defenses that the arguments stand for, and check them before a model loads."""
    created = (defense for argument in arguments for defense in loading.create("defense", argument))
    found = {loading.label(defense): defense for defense in created}
    for name, defense in found.items():
        if not (wire := wire_type(defense.kind)).replaces_embeddings:
            raise InputError(
                f"The defense '{name}' sends {wire.carries}, and this figure compares vectors with the embeddings "
                "that they replace. Give an embedding defense, such as osnip or gaussian."
            )
        ask(defense, "fingerprint")  # names a file that is missing
    return list(found.values())


def run_context(
    arguments: Sequence[str],
    model: str | Path | Model,
    settings: Settings,
    single: bool = False,
    own_text: bool = False,
) -> RunContext:
    """Pair the model with these defenses, which get the keys and the wire that they would in a run."""
    defenses = embedding_defenses(arguments)
    check_plugins(defenses, settings, own_text)
    if single and len(defenses) != 1:
        raise InputError(f"This figure shows one defense, and {' '.join(arguments)} gives {len(defenses)}. Choose one.")
    served = model if isinstance(model, Model) else Model(model, settings.device, settings.dtype)
    return RunContext(served, settings, Texts(settings), list(defenses))
