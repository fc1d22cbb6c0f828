"""Slow, plain versions of the fast paths."""

import math

import torch

from genolib.dna import kmers


def loss_of_each(logits, targets, k=None, specials_count_as_a=False):
    """Cross-entropy or, given k, the base-pair loss, from the tokens' spellings in float64."""
    log_p = logits.double().log_softmax(-1)
    if not k:
        return -log_p[range(len(targets)), targets]
    tokens = kmers.vocabulary(k)
    spelt = [("A" if specials_count_as_a else "?") * k if token[0] == "<" else token for token in tokens]
    losses = []
    for row, target in zip(log_p, targets.tolist(), strict=True):
        if target < 32 or target >= len(tokens):
            losses.append(-row[target] / k)
        else:
            agreeing = [[v for v, word in enumerate(spelt) if word[j] == tokens[target][j]] for j in range(k)]
            losses.append(-sum(row[ids].logsumexp(0) for ids in agreeing) / k)
    return torch.stack(losses)


def mean_loss(network, sequences, k=None, by_sequence=False, first_target=0, **options):
    """Each sequence through the model on its own."""
    parts = []
    for ids in map(torch.as_tensor, sequences):
        each = loss_of_each(network(ids[None]).logits[0, :-1], ids[1:], k, **options)
        parts.append(each[(ids[1:] >= first_target) & (ids[1:] != 0) & (ids[1:] != 3)])
    return torch.stack([part.mean() for part in parts]).mean() if by_sequence else torch.cat(parts).mean()


@torch.no_grad()
def next_kmers(toy, before):
    """Each k-mer's probability after the whole k-mers of `before`, by one plain forward pass."""
    ids = torch.tensor([1, *kmers.to_ids(kmers.encode(before), toy.k)])
    p = toy.network(ids[None]).logits[0, -1].double().softmax(0)
    return dict(zip(kmers.vocabulary(toy.k)[32:], p[32:].tolist(), strict=False))


def base_bits(toy, sequence):
    """Each base's cost, from sums over the k-mers that start as the sequence does."""
    bits, width = [], toy.context - 1
    for token, at in enumerate(range(0, len(sequence), toy.k)):
        # After the first window, each one moves on by the larger half of its width.
        start = 0 if token < width else ((token - width) // (width - width // 2) + 1) * (width - width // 2)
        chances, word, before = next_kmers(toy, sequence[start * toy.k : at]), sequence[at : at + toy.k], 1
        for size in range(1, len(word) + 1):
            mass = sum(p for kmer, p in chances.items() if kmer.startswith(word[:size]))
            bits.append(math.log2(before / mass) if mass else math.nan)
            before = mass
    return bits


def causal_attention(q, k, v):
    """[tokens, heads, size] three times, with no scaling."""
    scores = torch.einsum("qhd,khd->hqk", q, k)
    later = torch.ones(len(q), len(q), dtype=torch.bool).triu(1)
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(later, -torch.inf).softmax(2), v)
