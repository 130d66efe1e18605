description: The strongest attack, what is left of the answers, and the time. It takes a few minutes.
scorer: [fact, inferred]
runs:
  - name: attacks
    attacks: ["auto:budget=1,least=100"] # 100 prompts: on fewer, even 100% is not clearly worse than deleting words
    save_samples: true # only if they are the built-in ones, which are invented
  - name: utility
    benchmarks: [kept, agree, lookup] # an audit takes agree only for a server, or a defense with a last step
    limit: 48
  - name: latency
    benchmarks: ["latency:prompts=data,new_tokens=8"]
    limit: 3
