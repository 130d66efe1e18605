# Copy to .github/workflows/privacy-gate.yml in the repository of your defense, and commit a baseline:
#   osnip-bench check baseline.json --update --defense mine --attack knn --attack inverter --benchmark fidelity --limit 24
name: Privacy gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      OSNIP_BENCH_CACHE: ${{ github.workspace }}/.cache/osnip-bench
      HF_HOME: ${{ github.workspace }}/.cache/huggingface
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true # for checkpoints
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      # Models, and tables that are slow to build. The check never reuses a result.
      - uses: actions/cache@v4
        with:
          path: .cache
          key: osnip-bench-${{ hashFiles('baseline.json') }}
          restore-keys: osnip-bench-
      # The default build of torch brings gigabytes of CUDA, which this runner cannot use.
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      # Set the repository variable to osnip-bench's git URL, ending in @COMMIT, so that only your code moves the gate.
      - run: pip install "osnip-bench[cpu] @ git+${{ vars.OSNIP_BENCH_GIT }}" ./mine
      - name: Check for drift
        run: osnip-bench check baseline.json --junit gate.xml --summary "$GITHUB_STEP_SUMMARY"
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated and private models, and a higher rate limit. It may be unset
      # Drift is not safety. To hold the defense to a limit as well:
      # - run: osnip-bench run --defense mine --attack knn --attack inverter --max secret=0.05
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.xml
