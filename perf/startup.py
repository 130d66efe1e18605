"""Time `osnip-bench list` and the main job, each as a new process, against `import torch`.

python perf/startup.py
"""

import os
import subprocess
import sys
import tempfile
import time

COMMAND = [sys.executable, "-m", "osnip_bench"]


def measure(command: list[str], repeats: int, variables: dict[str, str] | None = None) -> tuple[float, float]:
    """The shortest time in seconds and the highest peak memory in GB."""
    seconds, peaks = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed.")
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
    return min(seconds), max(peaks)


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        jobs = {
            "import torch": ([sys.executable, "-c", "import torch"], 5),
            "list": ([*COMMAND, "list"], 5),
            "main job": ([*COMMAND, "run", "--defense", "osnip", "--attack", "knn", "--force", "--out", out], 2),
        }
        results = {name: measure(*job) for name, job in jobs.items()}
    print(f"{'':14}{'seconds':>9}{'time / peer':>13}{'peak GB':>9}")
    for name, (seconds, peak) in results.items():
        print(f"{name:14}{seconds:9.2f}{seconds / results['import torch'][0]:13.2f}{peak:9.2f}")


if __name__ == "__main__":
    main()
