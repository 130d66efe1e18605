description: Every built-in defense on the default model, and the paper's protocol, cut to about two hours on two cores.
dtype: float32
defenses: # the paper's four
  - osnip # our fast recipe
  - osnip:checkpoint=paper-chat # the paper's losses alone
  - cape:context=32 # its full context takes minutes for one article
  - dyntext
  - inferdpt
runs:
  # The first four runs are those of `audit`, whose reference points they give.
  - name: frontier, attacks
    defenses: &frontier
      - osnip
      - osnip:checkpoint=paper-chat
      - stained-glass
      - split
      - presidio
      - cape:context=32,epsilon=6+14
      - dyntext:epsilon=2.5+8
      - inferdpt:epsilon=6+14
      - santext:epsilon=3+6
      - custext:epsilon=1+4
      - d-chi
      - d-chi:epsilon=45+360
      - gaussian:scale=0.5+1+4
    attacks: ["auto:budget=1,least=100"] # the winner runs on 100 prompts
    scorer: [fact, inferred]
    save_samples: true # these prompts are invented
  - name: frontier, utility
    defenses: *frontier
    benchmarks: [kept, lookup]
    limit: 48
  - name: deleting words, attack
    defenses: &drop ["drop:share=0.15+0.3+0.5+0.7"]
    attacks: [knn]
    scorer: [fact, inferred]
    limit: 100
  - name: deleting words, utility
    defenses: *drop
    benchmarks: [kept]
    limit: 48
  - name: Tables 1 and 5, KNN
    attacks: [knn]
    data: alpaca
    limit: 300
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
    limit: 300
    key_scope: user
