"""Many properties of a protein or DNA sequence, from one model."""

from genolib._lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "settings": "PropertySettings",
        "job": "start",
        "data": "load_data",
        "training": "train",
        "results": "evaluate",
        "model": "load",
        "prediction": "predict",
    },
)
