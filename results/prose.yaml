description: The encryptor prose-1.7b, with the KNN and perplexity samples of larger.yaml.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
dtype: float32
defenses: ["osnip:checkpoint=prose-1.7b"]
runs:
  - name: perplexity
    benchmarks: [wikitext]
    limit: 10
  - name: KNN
    attacks: [knn]
    data: alpaca
    limit: 300
