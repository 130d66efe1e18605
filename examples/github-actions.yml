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
      - uses: actions/checkout@v7
        with:
          lfs: true # for checkpoints
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      # Models, and tables that are slow to build. The check never reuses a result.
      - uses: actions/cache@v6
        with:
          path: .cache
          key: osnip-bench-${{ hashFiles('baseline.json') }}
          restore-keys: osnip-bench-
      # Set the repository variable OSNIP_BENCH_GIT to osnip-bench's git URL, ending in @COMMIT. That commit's
      # constraints.txt pins the libraries too, so that their new releases do not move the gate.
      - name: Install
        env:
          OSNIP_BENCH_GIT: ${{ vars.OSNIP_BENCH_GIT }}
        run: |
          git clone "${OSNIP_BENCH_GIT%@*}" "$RUNNER_TEMP/osnip-bench"
          cd "$RUNNER_TEMP/osnip-bench"
          git checkout "${OSNIP_BENCH_GIT##*@}"
          # The default build of torch brings gigabytes of CUDA, which this runner cannot use.
          pip install uv
          uv pip install --system --torch-backend cpu -c constraints.txt ".[cpu]" "$GITHUB_WORKSPACE/mine"
      - name: Check for drift
        run: osnip-bench check baseline.json --junit gate.xml --summary "$GITHUB_STEP_SUMMARY"
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated and private models, and a higher rate limit. It may be unset
      # Drift is not safety. To hold the defense to a limit as well:
      # - run: osnip-bench run --defense mine --attack knn --attack inverter --max secret=0.05
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.xml
