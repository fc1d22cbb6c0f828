"""Where a sample comes from, by its genotypes."""

from genolib._lazy import exports

__all__, __getattr__ = exports(
    __name__, {"settings": "LocateSettings", "data": "start load_data", "training": "train", "results": "locate"}
)
