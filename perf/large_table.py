"""Peak memory of KNN on a sharded checkpoint whose table has Qwen3-32B's shape, with random values.

    python perf/large_table.py [ATTACK ...]

Only the embedding shard exists. The others are named in the index, and are files that are no safetensors. It needs
1.6 GB in the temporary folder, which it deletes. It exits with 1 if a run fails or reaches 8 GB.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

LIMIT = 8e9
ATTACKS = ("knn:engine=faiss", "knn:engine=torch")
TOKENS, SHARDS = 151_669, 17
CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "hidden_size": 5_120,
    "intermediate_size": 25_600,
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "rope_theta": 1_000_000,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "bos_token_id": 151_643,
    "eos_token_id": 151_645,
    "dtype": "bfloat16",
}
PROMPTS = ("my doctor says the pain in my knee is back", "send the rent to my new account", "why is the sky blue")


def build(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    (folder / "config.json").write_text(json.dumps(CONFIG))
    words = ("".join(letters) for length in (2, 3, 4) for letters in product(ascii_lowercase, repeat=length))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merged = list(islice(words, TOKENS - len(alphabet) - 1))
    vocabulary = {token: number for number, token in enumerate([*alphabet, *merged, "<|endoftext|>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [(word[:-1], word[-1]) for word in merged]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))

    shards = [f"model-{number:05}-of-{SHARDS:05}.safetensors" for number in range(1, SHARDS + 1)]
    table = torch.empty(CONFIG["vocab_size"], CONFIG["hidden_size"], dtype=torch.bfloat16)
    generator = torch.Generator().manual_seed(0)
    for rows in table.split(4096):
        rows.copy_(torch.randn(rows.shape, generator=generator).mul_(0.02))
    save_file({"model.embed_tokens.weight": table}, folder / shards[0])
    places = {"model.embed_tokens.weight": shards[0], "lm_head.weight": shards[-1]}
    for layer in range(CONFIG["num_hidden_layers"]):
        places[f"model.layers.{layer}.mlp.up_proj.weight"] = shards[1 + layer // 4]
    for shard in shards[1:]:
        (folder / shard).write_text("not weights")
        (folder / shard).chmod(0)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def peak_bytes(folder: Path, attack: str) -> int | None:
    """The peak resident memory of one run with an empty cache, or None if it failed."""
    command = [sys.executable, "-m", "osnip_bench", "run", "--defense", "gaussian", "--attack", attack]
    command += ["--model", str(folder / "model"), "--data", str(folder / "prompts.txt"), "--device", "cpu"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        process = subprocess.Popen([*command, "--out", scratch], env=os.environ | {"OSNIP_BENCH_CACHE": scratch})
        _, status, usage = os.wait4(process.pid, 0)
    return None if status else usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="large-table-") as name:
        folder = Path(name)
        (folder / "model").mkdir()
        (folder / "prompts.txt").write_text("\n".join(PROMPTS))
        build(folder / "model")
        peaks = {attack: peak_bytes(folder, attack) for attack in sys.argv[1:] or ATTACKS}
    for attack, peak in peaks.items():
        print(f"{attack:32}" + ("failed" if peak is None else f"{peak / 1e9:.2f} GB peak RSS"))
    sys.exit(any(peak is None or peak >= LIMIT for peak in peaks.values()))


if __name__ == "__main__":
    main()
