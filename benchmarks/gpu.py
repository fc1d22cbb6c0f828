"""On a GPU: check against the CPU's float64 answer, then time a 100M-parameter model at 16,384 tokens.

It needs only torch, transformers, accelerate, numpy and h5py, and runs from a checkout without installing it.
"""

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import oracles
import torch
from loss import gradients

from genolib.lm import batches, model
from genolib.lm.loss import Criterion
from genolib.lm.windows import Example

# Dense bf16 TFLOPs, from NVIDIA's data sheets.
PEAKS = {"H200": 989, "H100 PCIe": 756, "H100": 989, "A100": 312, "L40S": 362}


def packed(lengths):
    rows = [np.r_[1, np.random.default_rng(n).integers(32, 4128, length - 1)] for n, length in enumerate(lengths)]
    return rows, batches.collate([Example(ids, np.r_[-100, ids[1:]], None) for ids in rows], packed=True, k=6)


def backward(lm, batch, device):
    with torch.autocast(device.type, torch.bfloat16):
        (lm.loss(Criterion(6), lm.states(batch), batch.targets, batch.weights).total / batch.divisor).backward()


def check(device):
    lm = model.new(k=6, context=512, layers=2, width=128, heads=2, mlp_width=256, compose=False)
    plain, (rows, batch) = copy.deepcopy(lm.network).double(), packed([5, 17, 17, 130])
    plain.set_attn_implementation("eager")
    oracles.mean_loss(plain, [row.tolist() for row in rows], 6).backward()
    lm.network.to(device)
    backward(lm, batch.to(device), device)
    found, wanted = (
        torch.cat([p.grad.flatten().cpu() for p in network.parameters()]) for network in (lm.network, plain)
    )
    error = (found - wanted).norm() / wanted.norm()
    print(f"packed bf16 gradient, relative difference from float64 on the CPU: {error:.1e}")
    assert error < 0.03


def timed(name, job, device, tokens, flops, peak):
    on_gpu = device.type == "cuda"
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    job()
    wait()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_sync_debug_mode("warn" if name == "genolib" else "default")
    began = time.perf_counter()
    for _ in range(5):
        job()
    if on_gpu:
        torch.cuda.set_sync_debug_mode("default")
    wait()
    seconds = (time.perf_counter() - began) / 5
    share = f"{flops / seconds / peak / 1e12:.0%} of peak" if peak else "give --peak for the share of peak"
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else ""
    print(f"{name}: {tokens / seconds:,.0f} tokens a second, {flops / seconds / 1e12:.1f} TFLOPs ({share}){memory}")


def main(given, scratch):
    device = torch.device("cpu" if given.dry_run else "cuda")
    tokens, layers, width = (128, 1, 64) if given.dry_run else (16384, 14, 768)
    name = "CPU, dry run" if given.dry_run else torch.cuda.get_device_name()
    peak = given.peak or next((value for kind, value in PEAKS.items() if kind in name), None)
    check(device)
    lm = model.new(
        k=6, context=tokens, layers=layers, width=width, heads=width // 64, mlp_width=width * 8 // 3, compose=False
    )
    lm.network.to(device).train()
    flops = tokens * (6 * lm.network.num_parameters(exclude_embeddings=True) + 6 * layers * width * tokens)
    print(f"{name}: {lm.network.num_parameters():,} parameters, forward and backward over {tokens:,} tokens")
    batch = packed([tokens])[1].to(device)
    timed("genolib", lambda: backward(lm, batch, device), device, tokens, flops, peak)
    lm.network.set_attn_implementation("sdpa")
    job = gradients(given.published, lm.network, batch.input_ids, scratch)["published"]
    timed("published loss", torch.autocast(device.type, torch.bfloat16)(job), device, tokens, flops, peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--published", help="the Python file that defines GENERator's own BPTrainer")
    parser.add_argument("--peak", type=float, help="this GPU's dense bf16 TFLOPs")
    parser.add_argument("--dry-run", action="store_true", help="go through the steps with a tiny model on the CPU")
    arguments = parser.parse_args()
    if not (arguments.dry_run or torch.cuda.is_available()):
        sys.exit("PyTorch finds no GPU here. --dry-run tries the script on the CPU.")
    with tempfile.TemporaryDirectory() as folder:
        main(arguments, folder)
