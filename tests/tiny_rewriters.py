"""A tiny random RoBERTa and T5, each with a tokenizer of its own kind, built on the spot."""

import string
from pathlib import Path

from tiny import SENTENCES

CONTEXT = 64
WORDS = sorted({word.strip(".,?:") for sentence in SENTENCES for word in sentence.split()})


def build_roberta(folder):
    """Save the model and its tokenizer in `folder`, and return that. Each word of SENTENCES is one token."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import RobertaConfig, RobertaForMaskedLM, RobertaTokenizer

    # Listed and not trained, so that they are the same in every run.
    merges = sorted({("Ġ" + word[:end], word[end]) for word in WORDS for end in range(len(word))})
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet()), *map("".join, merges), "<mask>"]
    config = RobertaConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=CONTEXT + 2,
        initializer_range=0.3,  # at the usual 0.02, the logits hardly depend on the context
    )
    tokenizer = RobertaTokenizer(vocab={token: number for number, token in enumerate(tokens)}, merges=merges)
    return _saved(folder, RobertaForMaskedLM, config, tokenizer)


def build_t5(folder):
    """Save the model and its tokenizer in `folder`, and return that. Other scripts than ASCII are unknown."""
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

    words = sorted({*WORDS, "Document", "Paraphrase", "of", "the", "document"})
    pieces = ["▁", *string.ascii_letters, *string.digits, *string.punctuation, *(f"▁{word}" for word in words)]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -5.0) for piece in pieces)]
    config = T5Config(
        vocab_size=len(vocabulary) + 4,  # as in the real one, some rows have no token
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=2,
        num_heads=2,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
    )
    return _saved(folder, T5ForConditionalGeneration, config, T5Tokenizer(vocab=vocabulary, extra_ids=0))


def _saved(folder, kind, config, tokenizer):
    import torch
    from transformers import logging

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = kind(config)
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


BUILDERS = {"dp-mlm": build_roberta, "dp-prompt": build_t5}
