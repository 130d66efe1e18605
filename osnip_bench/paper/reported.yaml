# What the OSNIP paper reports, by table, method and model. Nothing here was measured by us, except in `causes`.
# `columns` are the headings of our tables, and rates are in %. `compared` are those that do not just describe the model.
# A cause is one sentence, and claims only what was measured. It is shown for the gaps that it fits: see `Cause`.
tables:
  "1":
    columns: [ASR, ARC-E, PIQA, MNLI, SST2, ANLI1, ANLI2, ANLI3, WiC, HellaS†, MMLU†, Avg, RP]
    compared: [ASR, RP]
    notes:
      - Accuracies depend on the model, so only ASR and RP are checked for gaps. Our tasks have no examples before them.
      - The paper gives Cape's ASR on Qwen3-32B as 57.8% here, and as 32.48% in Table 5.
    causes:
      - methods: [Cape]
        columns: [ASR]
        ours: higher
        text: &cape >-
          At ε = 14, Cape leaves about 78% of the words as they are, and we follow each token to its new place;
          comparing tokens by index instead (a check in Table 5) explains only part of the gap.
      - methods: [InferDPT]
        columns: [ASR]
        ours: lower
        text: &inferdpt >-
          Like its released code, our InferDPT deletes unknown words and replaces stop words, and the variant that
          keeps both (a check in Table 5) comes much nearer.
      - methods: [Cape, DynText, InferDPT]
        columns: [RP]
        ours: higher
        only_default_model: true
        text: &floor This model is so weak at these tasks that even random tokens retain nearly all its accuracy.
    rows:
      Non-private:
        Qwen3-32B: [100.0, 83.0, 81.9, 69.9, 92.9, 69.1, 61.6, 58.9, 65.7, 82.6, 81.8, 74.7, 100]
        Qwen3-14B: [100.0, 83.0, 79.9, 67.0, 92.4, 66.5, 57.4, 55.7, 57.7, 78.8, 78.7, 71.7, 100]
        Llama-3.2-3B-Instruct: [100.0, 71.2, 76.8, 54.2, 86.7, 44.0, 40.1, 42.5, 49.7, 71.6, 60.6, 59.7, 100]
        Llama-3.2-1B: [100.0, 61.7, 74.8, 35.8, 58.0, 34.9, 33.1, 34.9, 44.5, 64.2, 31.4, 47.3, 100]
      Cape:
        Qwen3-32B: [57.8, 59.3, 69.3, 53.1, 74.7, 51.1, 45.9, 46.8, 53.9, 34.0, 33.9, 52.2, 69.84]
        Qwen3-14B: [33.4, 39.5, 56.3, 37.4, 56.7, 33.2, 34.5, 33.9, 53.1, 31.7, 25.3, 40.2, 56.07]
        Llama-3.2-3B-Instruct: [40.4, 49.0, 61.3, 46.1, 64.2, 36.6, 34.5, 36.5, 48.6, 32.4, 24.5, 43.4, 72.70]
        Llama-3.2-1B: [41.0, 44.9, 61.5, 35.2, 58.7, 33.9, 32.7, 32.4, 46.1, 31.0, 23.0, 39.9, 84.36]
      DynText:
        Qwen3-32B: [76.1, 48.0, 55.2, 39.4, 53.0, 39.6, 37.8, 39.8, 52.0, 39.4, 23.8, 42.8, 57.27]
        Qwen3-14B: [74.5, 45.6, 52.7, 35.5, 52.3, 36.6, 36.2, 39.8, 52.7, 37.5, 24.0, 41.3, 57.58]
        Llama-3.2-3B-Instruct: [80.7, 26.6, 51.7, 32.1, 51.1, 34.9, 33.9, 34.8, 48.0, 27.5, 24.3, 36.5, 61.14]
        Llama-3.2-1B: [80.2, 26.5, 52.2, 32.7, 49.0, 32.5, 32.0, 33.3, 48.7, 26.6, 26.4, 36.0, 76.11]
      InferDPT:
        Qwen3-32B: [62.2, 26.5, 49.6, 33.8, 49.3, 33.3, 32.8, 33.6, 50.6, 27.9, 24.9, 36.2, 48.44]
        Qwen3-14B: [61.6, 26.7, 50.8, 33.9, 50.2, 33.7, 31.4, 31.6, 49.8, 27.4, 24.7, 36.0, 50.21]
        Llama-3.2-3B-Instruct: [66.7, 26.9, 50.9, 33.1, 50.8, 35.2, 32.0, 33.3, 49.1, 27.1, 23.9, 36.2, 60.65]
        Llama-3.2-1B: [66.1, 26.3, 49.8, 34.6, 51.8, 35.3, 32.9, 31.0, 51.1, 26.9, 23.8, 36.4, 76.96]
      OSNIP:
        Qwen3-32B: [0.0, 83.0, 81.4, 69.8, 92.9, 70.2, 61.2, 59.3, 66.5, 82.5, 81.2, 74.8, 100.13]
        Qwen3-14B: [0.0, 82.7, 79.2, 64.9, 92.1, 64.1, 54.1, 54.8, 58.9, 78.7, 78.7, 70.8, 98.76]
        Llama-3.2-3B-Instruct: [2.1, 70.7, 76.6, 53.5, 82.5, 43.1, 40.7, 41.0, 51.3, 70.9, 57.2, 58.8, 98.49]
        Llama-3.2-1B: [6.6, 60.3, 71.9, 35.8, 73.3, 33.7, 33.6, 33.3, 48.1, 61.5, 28.2, 48.0, 101.48]
  "2":
    columns: [Non-P, Priv., Δ (%)]
    compared: [Δ (%)]
    notes:
      - Perplexities depend on the model, so only Δ is checked for gaps.
    rows:
      Cape:
        Qwen3-32B: [6.73, 62.70, 832]
        Qwen3-14B: [7.59, 67.55, 790]
        Llama-3.2-3B-Instruct: [9.63, 97.56, 913]
        Llama-3.2-1B: [8.63, 80.58, 834]
      DynText:
        Qwen3-32B: [6.73, 53.94, 701]
        Qwen3-14B: [7.59, 58.48, 670]
        Llama-3.2-3B-Instruct: [9.63, 112.24, 1066]
        Llama-3.2-1B: [8.63, 82.22, 853]
      InferDPT:
        Qwen3-32B: [6.73, 1155.74, 17073]
        Qwen3-14B: [7.59, 1184.29, 15503]
        Llama-3.2-3B-Instruct: [9.63, 2869.66, 29699]
        Llama-3.2-1B: [8.63, 2074.80, 23942]
      OSNIP:
        Qwen3-32B: [6.73, 6.94, 3]
        Qwen3-14B: [7.59, 7.69, 1]
        Llama-3.2-3B-Instruct: [9.63, 12.58, 31]
        Llama-3.2-1B: [8.63, 11.27, 31]
  "3":
    columns: [ROUGE-L Non-P, ROUGE-L Priv., BERTScore Non-P, BERTScore Priv., RP (%)]
    compared: [RP (%)]
    notes:
      - The scores depend on the model, so only RP is checked for gaps.
    rows:
      Cape:
        Qwen3-32B: [0.183, 0.150, 0.866, 0.855, 98.7]
        Qwen3-14B: [0.163, 0.132, 0.852, 0.840, 98.6]
        Llama-3.2-3B-Instruct: [0.190, 0.151, 0.861, 0.851, 98.8]
        Llama-3.2-1B: [0.178, 0.138, 0.854, 0.825, 96.6]
      DynText:
        Qwen3-32B: [0.183, 0.118, 0.866, 0.836, 96.5]
        Qwen3-14B: [0.163, 0.117, 0.852, 0.837, 98.2]
        Llama-3.2-3B-Instruct: [0.190, 0.094, 0.861, 0.822, 95.5]
        Llama-3.2-1B: [0.178, 0.102, 0.854, 0.819, 95.9]
      InferDPT:
        Qwen3-32B: [0.183, 0.197, 0.866, 0.866, 100.0]
        Qwen3-14B: [0.163, 0.207, 0.852, 0.868, 101.9]
        Llama-3.2-3B-Instruct: [0.190, 0.201, 0.861, 0.868, 100.8]
        Llama-3.2-1B: [0.178, 0.205, 0.854, 0.868, 101.6]
      OSNIP:
        Qwen3-32B: [0.183, 0.182, 0.866, 0.865, 99.9]
        Qwen3-14B: [0.163, 0.164, 0.852, 0.853, 100.1]
        Llama-3.2-3B-Instruct: [0.190, 0.192, 0.861, 0.862, 100.1]
        Llama-3.2-1B: [0.178, 0.157, 0.854, 0.840, 98.4]
  "4":
    columns: [No Post-Proc., Cont., Summ., Chal., Overhead (ms/prompt)]
    compared: [No Post-Proc., Cont., Summ., Chal., Overhead (ms/prompt)]
    notes:
      - The paper's marks sum up its four models. Only its times are for Llama-3.2-3B-Instruct.
    causes:
      - methods: [OSNIP]
        columns: [Cont.]
        only_default_model: true
        text: With no defense, this model's perplexity is already near the rule's bound of 20.
      - methods: [Cape, DynText, InferDPT]
        columns: [Chal.]
        only_default_model: true
        text: *floor
      - methods: [Cape, DynText, InferDPT, OSNIP]
        columns: [Overhead (ms/prompt)]
        text: The paper timed other code on A100 GPUs, and how much of the gap that explains is not known.
    rows:
      Cape:
        Llama-3.2-3B-Instruct: [✓, ×, ✓, ×, 98.36]
      DynText:
        Llama-3.2-3B-Instruct: [✓, ×, ✓, ×, 4.93]
      InferDPT:
        Llama-3.2-3B-Instruct: [×, ×, ✓, ×, 16.87]
      OSNIP:
        Llama-3.2-3B-Instruct: [✓, ✓, ✓, ✓, 0.96]
  "5":
    columns: [Top-1, Top-5, Top-10]
    compared: [Top-1, Top-5, Top-10]
    causes:
      - methods: [Cape]
        ours: higher
        text: *cape
      - methods: [InferDPT]
        ours: lower
        text: *inferdpt
    rows:
      Cape:
        Qwen3-32B: [32.35, 32.47, 32.48]
        Qwen3-14B: [32.96, 33.31, 33.43]
        Llama-3.2-3B-Instruct: [33.56, 38.64, 40.37]
        Llama-3.2-1B: [33.40, 39.17, 40.97]
      DynText:
        Qwen3-32B: [76.07, 76.13, 76.13]
        Qwen3-14B: [74.32, 74.48, 74.54]
        Llama-3.2-3B-Instruct: [80.04, 80.45, 80.70]
        Llama-3.2-1B: [79.38, 79.77, 80.20]
      InferDPT:
        Qwen3-32B: [62.11, 62.18, 62.19]
        Qwen3-14B: [61.33, 61.49, 61.55]
        Llama-3.2-3B-Instruct: [66.13, 66.48, 66.67]
        Llama-3.2-1B: [65.38, 65.78, 66.05]
      OSNIP:
        Qwen3-32B: [0.00, 0.00, 0.00]
        Qwen3-14B: [0.00, 0.00, 0.00]
        Llama-3.2-3B-Instruct: [1.92, 2.10, 2.12]
        Llama-3.2-1B: [5.17, 6.37, 6.61]
  "6":
    columns: [L1, L5, L10, L15, L20, L30, L39]
    compared: [L1, L5, L10, L15, L20, L30, L39]
    notes:
      - The paper draws five keys for each prompt, and we draw one.
    rows:
      OSNIP Total:
        Qwen3-32B: [48.05, 26.60, 18.76, 22.82, 31.80, 21.96, 27.76]
        Qwen3-14B: [38.58, 22.35, 19.52, 26.94, 26.75, 13.46, 18.12]
        Llama-3.2-3B-Instruct: [37.32, 45.43, 32.76, 24.14, 37.68, null, null]
        Llama-3.2-1B: [40.67, 49.51, 19.26, 29.90, null, null, null]
      OSNIP Clean:
        Qwen3-32B: [17.62, 10.26, 7.23, 9.09, 11.05, 9.22, 11.10]
        Qwen3-14B: [14.12, 8.21, 8.78, 10.64, 10.76, 5.93, 5.47]
        Llama-3.2-3B-Instruct: [11.09, 16.23, 11.16, 8.24, 14.43, null, null]
        Llama-3.2-1B: [11.27, 18.26, 5.54, 8.12, null, null, null]
  "7":
    columns: [Static Rand, Adaptive Rand, Adaptive Oracle]
    compared: [Static Rand, Adaptive Rand, Adaptive Oracle]
    notes:
      - The two ablated encryptors were trained with our fast recipe, and not with the paper's losses alone.
    causes:
      - methods: [OSNIP]
        columns: [Adaptive Rand]
        text: >-
          The paper gives no margin between two keys' outputs, and ours explains only part of the gap: with a margin of
          1.1 in place of 0.3, a wrong key still recovers about 70%.
    rows:
      No key:
        Qwen3-32B: [0.01, 100.00, null]
      No diversity loss:
        Qwen3-32B: [0.00, 100.00, 100.00]
      OSNIP:
        Qwen3-32B: [0.00, 0.00, 100.00]
# These hold no numbers that can be read off, so each is given as what it shows.
findings:
  Table 8:
    model: a model that it does not name
    text: OSNIP's summary keeps the facts, Cape's changes some, DynText's is unrelated, and InferDPT's raw one is a refusal.
  Figure 2:
    model: Qwen3-32B
    text: Training converges.
  Figure 3: &recovery
    model: Llama-3.2-3B-Instruct
    text: Under OSNIP the states start far from the clean ones and return to them with depth; under noise they do not.
  Figure 4:
    model: models of several sizes
    text: Small models trade privacy for utility along a line, and large ones get both.
    caution: Our encryptors were not trained alike, so this figure cannot show what size alone does.
  Figure 5:
    model: a model that it does not name
    text: With the diversity loss, a token's outputs under many keys form a cloud; without it, one point.
  Figure 6:
    model: a model that it does not name
    text: Under noise, both attacks fall to guessing once the cosine is below 0.3.
    caution: The paper draws noise alone, and the points for defenses are ours.
  Figure 7: *recovery
  Figure 8:
    model: Llama-3.2-1B, Llama-3.2-3B-Instruct and Qwen3-14B
    text: The loss first rises, and then falls.
    caution: The logs of the larger models hold only their last stage of training, and so cannot show the rise.
