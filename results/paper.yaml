description: A small version of the OSNIP paper's protocol, on the default model.
dtype: float32
defenses: # the paper's four
  - osnip # our fast recipe
  - osnip:checkpoint=paper-chat # the paper's losses alone
  - cape:context=32 # its full context takes minutes for one article
  - dyntext
  - inferdpt
runs:
  - name: Tables 1 and 5, KNN
    attacks: [knn]
    data: alpaca
    limit: 1000
  - name: Table 1, closed-ended tasks
    benchmarks: [closed]
    limit: 50
  - name: Tables 2 and 3, open-ended tasks
    benchmarks: [wikitext, cnn_dailymail]
    limit: 10
  - name: Table 4, latency
    benchmarks: ["latency:generate=true"]
    limit: 20
  - name: Table 6, vocabulary matching
    defenses: ["osnip:checkpoint=paper-chat", "cape:context=32", dyntext, inferdpt]
    attacks: ["vocab-match:layer=1+5+15+30"]
    data: composite
    limit: 8
    keys: 1
  - name: Table 7, keys
    defenses:
      - osnip:checkpoint=no-key
      - osnip:checkpoint=no-diversity
      - osnip:checkpoint=narrow-key
      - osnip:checkpoint=wide-key
      - osnip:checkpoint=paper-chat
    attacks: [knn, "codebook:key=wrong", "codebook:key=oracle", inverter]
    data: alpaca
    limit: 1000
    key_scope: user
