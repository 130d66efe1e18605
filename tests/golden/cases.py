"""What each built-in plug-in is measured on. Add a line for each path through a plug-in that deserves numbers.

A plug-in with no line here runs at its defaults, with the options that tests/everything.py gives it. Choose settings
at which rates are neither 0 nor 100%, so that a change either way shows. Files are named as `measuring.py` lays them
out.
"""

from dataclasses import dataclass

NOISE, WORDS = "gaussian:scale=2", "santext:lexicon=lexicon.json,epsilon=2.5"
OSNIP = "osnip:checkpoint=osnip.safetensors"
SPLIT, MERGED = "split:noise=0.5", "./merging.py:Merge:noise=0.3"


@dataclass(frozen=True)
class Case:
    """A defense is measured by what it sends; an attack or a benchmark, under each of `defenses` and under none."""

    role: str
    spec: str
    defenses: tuple[str, ...] = (NOISE, WORDS)
    wire_dtype: str | None = None
    secrets: bool = False
    """It runs on prompts with enough marked secrets to serve as candidates."""
    sends: int = 1
    key_scope: str = "prompt"

    @property
    def plugin(self):
        return self.spec.partition(":")[0]

    def __str__(self):
        name = f"{self.role} {self.spec}" + (f" in {self.wire_dtype}" if self.wire_dtype else "")
        return name + f", sent {self.sends} times" * (self.sends > 1) + " under one key" * (self.key_scope == "user")


CASES = [
    Case("defense", "cape:local_model=bert,context=16,epsilon=6"),
    Case("defense", "d-chi"),
    Case("defense", "d-chi:epsilon=10,snap=true"),
    Case("defense", "dp-mlm:local_model=roberta"),
    Case("defense", "dp-prompt:local_model=t5"),
    Case("defense", "dyntext:lexicon=lexicon.json,k=20"),
    Case("defense", "gaussian"),
    Case("defense", "gaussian:cosine=0.3,renorm=true"),
    Case("defense", "none"),
    Case("defense", "none", wire_dtype="bfloat16"),
    Case("defense", OSNIP),
    Case("defense", "stained-glass:checkpoint=stained-glass.safetensors"),
    Case("defense", "split"),
    Case("defense", "split:layer=2,noise=0.5,keep=0.5,bits=4"),
    Case("attack", "channel:width=2,tokens=256", (NOISE, SPLIT)),
    Case("attack", "dictionary:secrets=8,keys=2", ("split:noise=3", "./merging.py:Merge:noise=4"), secrets=True),
    Case("attack", "inverter:tokens=1000", (SPLIT,)),
    Case("attack", "knn:center=true", (SPLIT, MERGED)),
    Case("attack", "pursuit", (MERGED,)),
    Case("attack", "vocab-match:layer=1", (SPLIT, MERGED)),
    Case("attack", "beam:width=2,candidates=4", ("gaussian:scale=2,renorm=true",)),
    Case("attack", "codebook", (NOISE, OSNIP)),
    Case("attack", "codebook:key=oracle", (OSNIP,)),
    Case("attack", "dictionary:secrets=12,keys=3", ("gaussian:scale=8", WORDS), secrets=True),
    Case("attack", "context", (WORDS,)),
    Case("attack", "context:prior=0.3,width=4", ("cape:local_model=bert,context=16,epsilon=6",)),
    Case("attack", "decipher", (WORDS,)),
    Case("attack", "decode", (WORDS,)),
    Case("attack", "read", (WORDS,)),
    Case("attack", "vote", (WORDS, "drop:share=0.7"), sends=3),
    Case("attack", "knn-vote", (NOISE,), sends=3),
    Case("attack", "knn", ("gaussian:scale=4",), sends=3),
    Case("attack", "context", (WORDS,), sends=3),
    Case("attack", "inverter:tokens=1000", (OSNIP,), key_scope="user"),
    Case("attack", "echo:budget=1", (NOISE,)),
    Case("attack", "inverter:tokens=2000", (NOISE, OSNIP)),
    Case("attack", "inverter:tokens=2000,hidden=8,steps=3", (NOISE,)),
    Case("attack", "knn"),
    Case("attack", "knn:engine=torch"),
    Case("attack", "knn:metric=cosine,center=true"),
    Case("attack", "norm", (OSNIP, "gaussian:scale=0.1")),
    Case("attack", "norm", ("gaussian:scale=3,renorm=true",), wire_dtype="bfloat16"),
    Case("attack", "vocab-match:layer=1,search=exact", ("gaussian:scale=0.4",)),
    Case("attack", "vocab-match:layer=2,audit=1", ("gaussian:scale=0.4",)),
    Case("benchmark", "agree:new_tokens=4,temperature=0,encoder=bert", ("gaussian:scale=0.3", WORDS)),
    Case("benchmark", "breaks", ("drop", WORDS), secrets=True),
    Case("benchmark", "cnn_dailymail:scorer=bert,layer=2,new_tokens=8"),
    Case("benchmark", "lookup:new_tokens=3", ("./telling.py:Telling",), secrets=True),
    Case("benchmark", "kept:tokens=4", ("gaussian:scale=0.3", WORDS, SPLIT)),
    Case("benchmark", "fidelity:tokens=4", ("gaussian:scale=0.3", WORDS)),
]
