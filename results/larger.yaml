description: OSNIP's shipped encryptors on two larger models, with the samples of the reference suite.
model: [HuggingFaceTB/SmolLM2-360M-Instruct, HuggingFaceTB/SmolLM2-1.7B-Instruct]
dtype: float32
defenses: [osnip]
runs:
  - name: KNN
    attacks: [knn]
    data: alpaca
    limit: 1000
  - name: utility
    benchmarks: [kept, lookup]
    limit: 48
  - name: perplexity
    benchmarks: [wikitext]
    limit: 10
  - name: attacks
    attacks: ["auto:budget=1,least=100"]
    save_samples: true # these prompts are invented
