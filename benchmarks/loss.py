"""The fused loss beside the published one, stock cross-entropy, and its own three matrix products."""

import argparse
import runpy
import tempfile

import torch
from common import in_new_process, interleaved, peak_gb
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from genolib import BPTrainer, KmerTokenizer
from genolib.lm.loss import Criterion

SHAPE = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


class ByMaskedSums(Trainer):
    """The published method, restated: the full softmax, then a masked sum for each of the 24 marginals."""

    def compute_loss(self, model, inputs, **_):
        labels = inputs["labels"][:, 1:]
        p = model(inputs["input_ids"], inputs.get("attention_mask")).logits[:, :-1].float().softmax(-1)
        letters = (((torch.arange(4128) - 32).clamp(min=0)[:, None] >> torch.arange(10, -1, -2)) & 3).to(p.device)
        marginals = torch.stack([p[..., column == base].sum(-1) for column in letters.T for base in range(4)], -1)
        return -marginals.unflatten(-1, (6, 4)).gather(-1, letters[labels][..., None])[labels >= 32].log().mean()


def published_trainer(file):
    return runpy.run_path(file)["BPTrainer"] if file else ByMaskedSums


def llama(**shape):
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(vocab_size=4128, use_cache=False, **SHAPE | shape))


def gradients(published, network, ids, scratch, **options):
    """Functions that each take one forward and backward pass."""
    batch, arguments = {"input_ids": ids, "labels": ids}, TrainingArguments(scratch, use_cpu=ids.is_cpu, **options)
    given = {"model": network, "args": arguments, "processing_class": KmerTokenizer()}
    ours, theirs = BPTrainer(specials_count_as_a=True, **given), published_trainer(published)(**given)
    losses = {"genolib": lambda: ours.compute_loss(network, batch), "stock": lambda: network(**batch).loss}
    losses["published"] = lambda: theirs.compute_loss(network, batch)
    return {
        name: lambda loss=loss: torch.autograd.grad(loss(), list(network.parameters())) for name, loss in losses.items()
    }


def memory(published, name, scratch):
    """What a pass over 16,384 tokens adds, in a model with no layers: the output layer and the loss alone."""
    job = gradients(published, llama(num_hidden_layers=0), torch.randint(32, 4128, (1, 16384)), scratch)[name]
    before = peak_gb()
    job()
    return peak_gb() - before


def main(published, scratch):
    network, ids = llama(), torch.randint(32, 4128, (8, 256))
    if published:
        ids[:, 0], ids[0, 100], ids[1, 200], ids[1, 201:] = 1, 0, 2, 3
    else:
        print("No --published file: its method is restated here instead.")
    jobs = gradients(published, network, ids, scratch)
    mine, wanted = (torch.cat([part.flatten() for part in jobs[name]()]) for name in ("genolib", "published"))
    print(f"gradient, relative difference from the published: {(mine - wanted).norm() / wanted.norm():.1e}")
    head = network.lm_head.weight
    hidden, targets = network.model(ids)[0].flatten(0, 1).detach().requires_grad_(), ids.flatten()
    x, w, logits, ones = hidden.detach(), head.detach(), torch.empty(len(hidden), 4128), torch.ones(len(hidden))
    jobs["output layer and loss"] = lambda: torch.autograd.grad(
        Criterion(6).fused(hidden, head, targets, ones).total, [hidden, head]
    )
    jobs["three products"] = lambda: (torch.mm(x, w.T, out=logits) @ w, logits.T @ x)
    s = interleaved(jobs, 15)
    print(", ".join(f"{name} {1000 * value:.0f} ms" for name, value in s.items()))
    print(f"{s['published'] / s['genolib']:.1f} times as fast as the published loss")
    print(f"{s['genolib'] / s['stock']:.2f} of the time of stock cross-entropy")
    print(f"{s['output layer and loss'] / s['three products']:.2f} times the time of its three products")
    ours, theirs = (in_new_process(memory, published, name, scratch) for name in ("genolib", "published"))
    print(f"peak memory at 16,384 tokens: {ours:.3f} GB, {ours / theirs:.3f} of the published loss's {theirs:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", help="the Python file that defines GENERator's own BPTrainer")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().published, folder)
