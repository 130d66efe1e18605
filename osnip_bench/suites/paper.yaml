description: The OSNIP paper's whole protocol, for any model. It needs a GPU.
# The paper gives no hyperparameters. These are ours; 4,000 steps read its 65,000 texts about twice.
# Everything under `by_model` is UNTRIED: it is sized by an estimate for GPUs of 80 GB (docs/training.md).
# `hidden` is twice the model's width, and the learning rate falls as the width grows.
train:
  osnip:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96
    steps: 4000
    by_model: # untried
      meta-llama/Llama-3.2-1B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,hidden=4096,learning_rate=4e-4
      meta-llama/Llama-3.2-3B-Instruct:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,hidden=6144,learning_rate=3e-4
      Qwen/Qwen3-14B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,hidden=10240,learning_rate=1.7e-4,accumulation=2
      Qwen/Qwen3-32B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,hidden=10240,learning_rate=1.7e-4,accumulation=2,checkpointing=true
  no-diversity:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false
    steps: 4000
    by_model: # untried
      meta-llama/Llama-3.2-1B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false,hidden=4096,learning_rate=4e-4
      meta-llama/Llama-3.2-3B-Instruct:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false,hidden=6144,learning_rate=3e-4
      Qwen/Qwen3-14B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false,hidden=10240,learning_rate=1.7e-4,accumulation=2
      Qwen/Qwen3-32B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,diversity=false,hidden=10240,learning_rate=1.7e-4,accumulation=2,checkpointing=true
  no-key:
    defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false
    steps: 4000
    by_model: # untried
      meta-llama/Llama-3.2-1B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false,hidden=4096,learning_rate=4e-4
      meta-llama/Llama-3.2-3B-Instruct:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false,hidden=6144,learning_rate=3e-4
      Qwen/Qwen3-14B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false,hidden=10240,learning_rate=1.7e-4,accumulation=2
      Qwen/Qwen3-32B:
        defense: osnip:recipe=paper,epsilon=0.05,batch=32,tokens=96,keyed=false,hidden=10240,learning_rate=1.7e-4,accumulation=2,checkpointing=true
defenses: [osnip:checkpoint=$osnip, cape, dyntext, inferdpt]
runs:
  - name: Tables 1 and 5, KNN
    attacks: [knn]
    data: alpaca
  - name: Tables 1 to 4, utility and latency
    benchmarks: [closed:shots=5, wikitext, cnn_dailymail, latency:generate=true]
  - name: Table 6, vocabulary matching
    attacks: [vocab-match]
    data: composite
  - name: Table 7, keys
    defenses: [osnip:checkpoint=$no-key, osnip:checkpoint=$no-diversity, osnip:checkpoint=$osnip]
    attacks: [knn, codebook:key=wrong, codebook:key=oracle]
    data: alpaca
    key_scope: user
    known: 0
  - name: leaderboard, which the paper does not have
    attacks: [auto]
    benchmarks: [fidelity]
