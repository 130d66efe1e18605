"""Tiny random models, built on the spot."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from .._internal.errors import InputError, suggest
from ..model.served import Model

WIDTH, LAYERS, CONTEXT = 32, 3, 256
BOS, START, END = "<s>", "<|im_start|>", "<|im_end|>"
ARCHITECTURES = ("llama", "qwen3", "gpt2", "gemma")
EXTRA_ROWS = 24
"""How many more embedding rows than tokens qwen3 has."""

SENTENCES = (
    "The quick brown fox jumps over the lazy dog near the river bank.",
    "My name is Alice and I live in a small house with a green door.",
    "Please write a short letter to my doctor about the pain in my knee.",
    "What is the capital of France, and how many people live there?",
    "Explain why the sky is blue during the day and red in the evening.",
    "She keeps her password and her account number in a secret notebook.",
    "Give three tips for saving money while you travel around the world.",
    "Water boils at 100 degrees and freezes when the weather turns cold.",
    "The company will pay every worker a higher salary from next year.",
    "Describe the history of music, science and language in one paragraph.",
    "Question: which planet is closest to the sun? Answer: it is Mercury.",
    "You are a helpful assistant, and the user asks the system for advice.",
)
WORDS = sorted({word.strip(".,?:").lower() for sentence in SENTENCES for word in sentence.split()})
_TURNS = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@functools.cache
def tiny_model(architecture: str = "llama", seed: int = 0) -> Model:
    """Build a random model of three layers, once for each process. It is in float32, and its `name` is its folder."""
    if architecture not in ARCHITECTURES:
        raise InputError(f"Unknown architecture '{architecture}'. {suggest(architecture, ARCHITECTURES)}")
    return _built(architecture, seed)


@functools.cache
def calm_model() -> Model:
    """A tiny model whose blocks change each embedding only a little."""
    return _built("llama", 0, initializer_range=0.005)


def _built(architecture: str, seed: int, **config: Any) -> Model:
    folder = tempfile.mkdtemp(prefix=f"tiny-{architecture}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Model(build(folder, architecture, seed, **config), device="cpu", dtype="float32")


def build(folder: str | Path, architecture: str = "llama", seed: int = 0, **config: Any) -> Path:
    """Save a random model and its tokenizer in `folder`, and return that. `config` overrides the configuration.

    llama and gemma add a BOS, in the chat template too; qwen3 and gpt2 do not. qwen3 has more embedding rows than
    tokens, and gemma scales its embeddings inside the module. All four have the same vocabulary.
    """
    from transformers import AutoConfig, AutoModelForCausalLM, logging

    folder = Path(folder)
    tokenizer = build_tokenizer(adds_bos=architecture in ("llama", "gemma"))
    settings = {
        "vocab_size": len(tokenizer) + (EXTRA_ROWS if architecture == "qwen3" else 0),
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "max_position_embeddings": CONTEXT,
        # At the usual 0.02, so narrow a model's output hardly depends on the context.
        "initializer_range": 0.2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    if architecture != "gpt2":
        settings |= {"intermediate_size": 2 * WIDTH, "num_key_value_heads": 2, "head_dim": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings | config))
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def build_tokenizer(adds_bos: bool) -> Any:
    """A byte-level BPE tokenizer of about 600 tokens. Ids 0 to 2 are BOS, START and END, which is also the EOS."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=[BOS, START, END], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(SENTENCES, trainer)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=BOS,
        eos_token=END,
        extra_special_tokens=[START],
        chat_template=("{{ bos_token }}" if adds_bos else "") + _TURNS,
    )
