"""From a biologist's files to a trained model and an executed report.

The public surface is the names here and those in `genolib.lm`; other modules may change.
"""

from genolib._lazy import exports

__version__ = "0.1.0"
__all__, __getattr__ = exports(
    __name__,
    {
        "errors": "InputError",
        "lm.tokenizer": "KmerTokenizer",
        "lm.trainer": "BPTrainer",
        "lm.longalign": "LMDataset LMSortDataset LMPackDataset",
    },
)
