"""Run the named benchmarks, or the default ones, each in a separate process."""

import subprocess
import sys

DEFAULT_BENCHMARKS = ("ingest", "importing", "serving", "topics", "walks", "vectors", "scale", "growth", "soak")

if __name__ == "__main__":
    names = sys.argv[1:] or DEFAULT_BENCHMARKS
    failed = [name for name in names if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
