"""From the papermill command to the first training step, beside importing torch and transformers' Llama."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NOTEBOOK = Path(__file__).parents[1] / "notebooks/02_train_lm.ipynb"


def imports():
    began = time.perf_counter()
    code = "import os, torch; from transformers import LlamaForCausalLM; os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - began


def first_step():
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "papermill",
            NOTEBOOK,
            "out.ipynb",
            "-p",
            "steps",
            "10",
            "-p",
            "out_dir",
            "run",
        ]
        began, history = time.perf_counter(), Path(folder, "run/history.jsonl")
        with subprocess.Popen(
            command, cwd=folder, stderr=subprocess.DEVNULL, env=os.environ | {"GENOLIB_RUNS": folder}
        ) as job:
            while not (history.exists() and '"step": 1,' in history.read_text()):
                assert job.poll() is None, "the notebook failed"
                time.sleep(0.05)
            return time.perf_counter() - began


if __name__ == "__main__":
    alone, whole = map(statistics.median, zip(*((imports(), first_step()) for _ in range(7)), strict=True))
    print(f"imports {alone:.1f} s; first step done after {whole:.1f} s, which is {whole - alone:.1f} s more")
