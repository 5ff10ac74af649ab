"""Every benchmark, one after another and each in a new process. It prints Markdown tables.

pip install ".[bench]"
python examples/benchmarks/run.py [--quick] [--peers numba skglm celer adelie=PYTHON glmnet]
"""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = [
    "analysis",
    "projection",
    "logistic",
    "maps",
    "wide",
    "functions",
    "streaming",
    "glm",
    "families",
    "kulprit_birthwt",
    "compare",
    "horseshoe",
    "selective",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small runs, to check the commands")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument(
        "--peers", nargs="*", default=["numba", "skglm", "celer"], help="as in projection.py"
    )
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"\n## {name}", flush=True)
        options = ["--quick"] * arguments.quick
        options += ["--peers", *arguments.peers] * (name == "projection")
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script, *options], check=True)


if __name__ == "__main__":
    main()
