description: The OSNIP paper's whole protocol, for any model. It needs a GPU.
# The paper gives no hyperparameters. These are ours; 4,000 steps read its 65,000 texts about twice.
train:
  osnip:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96
    steps: 4000
  no-diversity:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false
    steps: 4000
  no-key:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false
    steps: 4000
defenses: [osnip:checkpoint=$osnip, cape, dyntext, inferdpt]
runs:
  - name: Tables 1 and 5, KNN
    attacks: [knn]
    data: alpaca
  - name: Tables 1 to 4, utility and latency
    benchmarks: [closed:shots=5, wikitext, cnn_dailymail, latency]
  - name: Table 6, vocabulary matching
    attacks: [vocab-match]
    data: composite
  - name: Table 7, keys
    defenses: [osnip:checkpoint=$no-key, osnip:checkpoint=$no-diversity, osnip:checkpoint=$osnip]
    attacks: [knn, codebook:key=wrong, codebook:key=oracle]
    data: alpaca
    key_scope: user
  - name: leaderboard, which the paper does not have
    attacks: [auto]
    benchmarks: [fidelity]
