# osnip-bench check results/baseline.json --update --suite results/baseline.yaml
description: The cells of results/baseline.json, which CI reruns. Every built-in defense, on 24 prompts.
data: builtin
limit: 24
dtype: float32
defenses:
  - osnip
  - cape:context=32
  - dp-mlm
  - dp-prompt
  - dyntext
  - inferdpt
  - santext
  - custext
  - random-tokens
  - gaussian
  - d-chi
  - drop
  - split
  - stained-glass
  - presidio
  - surrogate
runs:
  - name: every defense
    attacks: [knn, "vocab-match:layer=1"]
    benchmarks: [fidelity]
  # At their defaults these two lose all to knn. Here it succeeds in part, so that a rise and a fall can both show.
  # vocab-match would take minutes on such noise.
  - name: heavy noise
    defenses: ["gaussian:scale=6", "d-chi:epsilon=45"]
    attacks: [knn]
