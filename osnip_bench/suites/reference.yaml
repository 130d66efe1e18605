description: The paper's protocol, cut to about two hours on two cores, for the default model.
defenses:
  - osnip # our fast recipe
  - osnip:checkpoint=paper-chat # the paper's losses alone
  - cape:context=32 # its full context takes minutes for one article
  - dyntext
  - inferdpt
runs:
  - name: leaderboard
    attacks: [auto]
    save_samples: true # these prompts are invented
  - name: fidelity
    benchmarks: [fidelity]
    limit: 50
  - name: Tables 1 and 5, KNN
    attacks: [knn]
    data: alpaca
  - name: Table 1, closed-ended tasks
    benchmarks: [closed]
    limit: 50
  - name: Tables 2 and 3, open-ended tasks
    benchmarks: [wikitext, cnn_dailymail]
    limit: 10
  - name: Table 4, latency
    benchmarks: [latency]
    limit: 20
  - name: Table 6, vocabulary matching
    defenses: ["osnip:checkpoint=paper-chat", "cape:context=32", dyntext, inferdpt]
    attacks: [vocab-match]
    data: composite
    limit: 12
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
    limit: 300
    key_scope: user
