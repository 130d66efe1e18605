description: A first comparison in about five minutes on two cores. It needs no dataset.
defenses: [osnip, "cape:context=32", dyntext, inferdpt]
runs:
  - name: attacks
    attacks: [knn, norm, "vocab-match:layer=1", inverter]
    limit: 32
    save_samples: true # these prompts are invented
  - name: utility
    benchmarks: [fidelity]
    limit: 32
  - name: latency
    benchmarks: ["latency:prompts=data,new_tokens=8"]
    limit: 5
