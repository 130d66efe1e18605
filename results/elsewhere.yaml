# Save data/synth_dataset_v2.json of microsoft/presidio-research (commit 7622dec) beside this file first.
description: The settings on the README's leaderboards and the controls that delete words, on prompts that are not ours.
dtype: float32
defenses:
  - cape:context=32,epsilon=14
  - santext:epsilon=4
  - dp-prompt:epsilon=100
  - dyntext:epsilon=0.5
  - custext:epsilon=1
  - osnip
  - split:noise=0
  - d-chi:epsilon=360
  - gaussian:scale=0.5
  - stained-glass
  - dp-mlm:epsilon=200
  - inferdpt:epsilon=14
  - drop:share=0.15+0.3+0.5+0.7
  - drop:share=0.15+0.3+0.5,by=rarity
runs:
  - name: Alpaca, attacks
    data: alpaca
    attacks: &auto ["auto:budget=1,least=100"]
  - name: Alpaca, utility
    data: alpaca
    benchmarks: [kept]
    limit: 48
  - name: Presidio's file, attacks
    data: &file synth_dataset_v2.json
    secrets: none # it has marks of its own
    attacks: *auto
  - name: Presidio's file, utility
    data: *file
    secrets: none
    benchmarks: [kept]
    limit: 48
  - name: Presidio's file, attacks on sanitizers
    defenses: &sanitizers [surrogate, presidio]
    data: *file
    secrets: none
    attacks: *auto
  - name: Presidio's file, utility of sanitizers
    defenses: *sanitizers
    data: *file
    secrets: none
    benchmarks: [agree]
    limit: 48
