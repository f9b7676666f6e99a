"""The FAISS index on a GPU and on the CPU: `python -m benchmarks.gpu.search VECTORS.npz DEVICE`."""

import sys

import numpy as np

from benchmarks import report
from benchmarks.recall import RECALL_COLUMN, measure_search
from index.vector_index import VectorIndex


def main() -> None:
    vectors = np.load(sys.argv[1])
    inputs, outputs = vectors["inputs"], vectors["outputs"]
    rows = []
    for device in dict.fromkeys([sys.argv[2], "cpu"]):
        for calibration_queries, min_recall in ((None, 0.999), (inputs, 0.95)):
            index = VectorIndex(outputs, calibration_queries, device)
            if device != "cpu" and index.device == "cpu":
                rows.append({"device": device, "note": "did not run: FAISS cannot use this device"})
                break
            metrics = measure_search(index, inputs, outputs)
            rows.append({"device": device, **metrics, "correct": metrics[RECALL_COLUMN] >= min_recall})
    report.print_table(f"FAISS over {len(outputs):,} items, against exact search on the CPU", rows)
    sys.exit(not all(row.get("correct", True) for row in rows))


if __name__ == "__main__":
    main()
