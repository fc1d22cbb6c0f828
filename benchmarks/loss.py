"""Forward and backward of a small Llama through BPTrainer, beside the published loss and stock cross-entropy."""

import argparse
import runpy
import tempfile

import torch
from common import interleaved
from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

from genolib import BPTrainer, KmerTokenizer


def by_masked_sums(network, ids, letters):
    """The published method, restated: the full softmax, then a masked sum for each of the 24 marginals."""
    p, wanted = network(ids).logits[:, :-1].softmax(-1), letters[ids[:, 1:]]
    marginals = torch.stack([p[..., column == base].sum(-1) for column in letters.T for base in range(4)], -1)
    return -marginals.unflatten(-1, (6, 4)).gather(-1, wanted[..., None]).log().mean()


def main(published, scratch):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    network, tokenizer = LlamaForCausalLM(LlamaConfig(vocab_size=4128, use_cache=False, **shape)), KmerTokenizer()
    ids = torch.randint(32, 4128, (8, 256))
    batch = {"input_ids": ids, "labels": ids}
    given = {"model": network, "args": TrainingArguments(scratch, use_cpu=True), "processing_class": tokenizer}
    ours = BPTrainer(specials_count_as_a=True, **given)
    losses = {"genolib": lambda: ours.compute_loss(network, batch), "stock": lambda: network(**batch).loss}
    if published:
        theirs = runpy.run_path(published)["BPTrainer"](**given)
        losses["published"] = lambda: theirs.compute_loss(network, batch)
        ids[:, 0], ids[0, 100], ids[1, 200], ids[1, 201:] = 1, 0, 2, 3
    else:
        print("No --published file: its method is restated here instead.")
        letters = ((torch.arange(4128) - 32).clamp(min=0)[:, None] >> torch.arange(10, -1, -2)) & 3
        losses["published"] = lambda: by_masked_sums(network, ids, letters)

    def gradient(name):
        return torch.cat([g.flatten() for g in torch.autograd.grad(losses[name](), list(network.parameters()))])

    mine, wanted = gradient("genolib"), gradient("published")
    print(f"gradient, relative difference from the published: {(mine - wanted).norm() / wanted.norm():.1e}")
    seconds = interleaved({name: lambda name=name: gradient(name) for name in losses}, 15)
    print(", ".join(f"{name} {1000 * value:.0f} ms" for name, value in seconds.items()))
    print(f"{seconds['published'] / seconds['genolib']:.1f} times as fast as the published loss")
    print(f"{seconds['genolib'] / seconds['stock']:.2f} of the time of stock cross-entropy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", help="the Python file that defines GENERator's own BPTrainer")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().published, folder)
