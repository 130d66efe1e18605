description: Every built-in defense on the default model, with sweeps, on prompts and on conversations.
dtype: float32
runs:
  # The runs on the frontier and on chats are those of `audit`, whose reference points they give.
  - name: frontier, attacks
    defenses: &frontier
      - osnip
      - osnip:checkpoint=paper-chat
      - stained-glass
      - split:noise=0+0.5
      - gaussian:scale=0.5+1+2
      - d-chi
      - d-chi:epsilon=45+360
      - dyntext:epsilon=0.5+2.5
      - custext:epsilon=1+4
      - santext:epsilon=3+4
      - inferdpt:epsilon=6+14
      - cape:context=32,epsilon=10+14+18
      - dp-mlm:epsilon=25+50+100+200
      - dp-prompt:epsilon=100+200
      - presidio:threshold=0+0.5
      - surrogate:threshold=0.5+0.75
      - drop:share=0.15+0.3+0.5+0.7
      - drop:share=0.15+0.3+0.5,by=rarity
    attacks: &auto ["auto:budget=1,least=100"] # the winner runs on 100 prompts
    scorer: [fact, inferred]
  - name: frontier, utility
    defenses: *frontier
    benchmarks: [kept, agree, lookup]
    limit: 48
  - name: frontier, what sanitizers break
    defenses: ["presidio:threshold=0+0.5", "surrogate:threshold=0.5+0.75"]
    benchmarks: [breaks]
    limit: 100
  - name: chats, attacks
    defenses: &sanitizers [presidio, surrogate]
    data: builtin-chats
    attacks: *auto
    scorer: [fact, inferred]
  - name: chats, utility
    defenses: *sanitizers
    data: builtin-chats
    benchmarks: [agree, lookup]
    limit: 48
  - name: chats, attacks on deleting words
    defenses: &drop ["drop:share=0.15+0.3+0.5+0.7", "drop:share=0.15+0.3+0.5,by=rarity"]
    data: builtin-chats
    attacks: *auto
    scorer: [fact, inferred]
  - name: chats, utility of deleting words
    defenses: *drop
    data: builtin-chats
    benchmarks: [kept, agree]
    limit: 48
  - name: chats, what sanitizers break
    defenses: *sanitizers
    data: builtin-chats
    benchmarks: [breaks]
  # auto attacks the control on a few prompts only, which hold too few facts.
  - name: frontier, no defense
    defenses: [none]
    attacks: [knn]
    scorer: [fact, inferred]
    limit: 100
  - name: chats, no defense
    defenses: [none]
    data: builtin-chats
    attacks: [knn]
    scorer: [fact, inferred]
  - name: ten sends
    defenses: [dyntext, custext, santext, inferdpt, surrogate, "drop:share=0.5"]
    attacks: [vote, "context:prior=0"]
    sends: 10
    limit: 32
  - name: ten sends, under the attack that wins at one
    defenses: [dyntext, custext]
    attacks: ["context:width=8,words=256000"]
    sends: 10
    limit: 32
  - name: ten sends, slow defenses
    defenses: ["cape:context=32", "dp-mlm:epsilon=50+100", dp-prompt]
    attacks: [vote]
    sends: 10
    limit: 8
  - name: latency
    defenses: [osnip, "osnip:checkpoint=paper-chat", "cape:context=32", dyntext, inferdpt, dp-mlm, dp-prompt, presidio, surrogate]
    benchmarks: [latency]
    limit: 20
