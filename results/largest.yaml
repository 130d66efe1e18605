description: The paper's claims, on the model that is as wide as the paper's smallest, with the encryptor that `reproduce` uses.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
dtype: float32
defenses: ["osnip:checkpoint=chat-1.7b"]
runs:
  - name: Table 5, KNN
    attacks: [knn]
    data: alpaca
    limit: 1000
  - name: Table 2, perplexity
    benchmarks: [wikitext]
    limit: 10
  - name: Table 7, a wrong key
    attacks: ["codebook:key=wrong"]
    data: alpaca
    limit: 1000
    key_scope: user
  - name: Table 6, layer 1
    attacks: ["vocab-match:layer=1"]
    data: composite
    limit: 8
    keys: 1
  - name: Table 1, closed-ended tasks
    benchmarks: [arc_easy, sst2]
    limit: 150
