"""Checks and times walks, skip-gram and the networks on a GPU, and the FAISS index if faiss is installed."""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks import report
from benchmarks.gpu import cluster_recovery, embeddings, networks
from models.common.device import select_device
from streams.common.errors import ConfigError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help='"cpu" runs the CPU part of each check, on small inputs')
    parser.add_argument("--items", type=int, help="in the generated graph; 1,000,000 on a GPU and 20,000 on the CPU")
    options = parser.parse_args()
    try:
        device = select_device(options.device)
    except ConfigError as error:
        parser.error(str(error))
    is_gpu = device != "cpu"
    hardware = f"{torch.cuda.get_device_name(device) if is_gpu else 'the CPU'}, torch {torch.__version__}"

    network_rows = networks.measure_networks(device, step_count=30)
    report.print_table(f"Training steps on {hardware}", network_rows)
    graph = cluster_recovery.build_graph(options.items or (1_000_000 if is_gpu else 20_000))
    embedding_rows, (inputs, outputs) = embeddings.compare_methods(graph, device)
    report.print_comparison(f"Walks and skip-gram for {len(inputs):,} items on {hardware}", embedding_rows)
    passed = all(row.get("correct", True) for row in (*network_rows, *embedding_rows))

    if find_spec("faiss") is None:
        print("\nfaiss is not installed, so the index was not checked")
    else:
        with tempfile.TemporaryDirectory() as directory:  # faiss and torch load different CUDA versions
            path = Path(directory, "vectors.npz")
            np.savez(path, inputs=inputs, outputs=outputs)
            passed &= subprocess.run([sys.executable, "-m", "benchmarks.gpu.search", path, device]).returncode == 0
    sys.exit(0 if passed else "a check failed")


if __name__ == "__main__":
    main()
