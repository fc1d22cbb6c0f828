"""Coding sequence on both strands, through to genes and proteins."""

from genolib._lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "settings": "CdsSettings",
        "job": "start",
        "data": "load_data",
        "training": "train",
        "results": "annotate",
        "model": "load",
        "genes": "find_genes coding_probabilities",
        "shards": "write_shards",
    },
)
