"""From a biologist's files to a trained model and an executed report.

The public surface is the names here and in each workflow's package, such as `genolib.lm`. Other modules may change.
"""

import warnings

from genolib._lazy import exports

# tqdm says this when transformers imports it in a notebook, which would put a local path in every report.
warnings.filterwarnings("ignore", "IProgress not found")

__version__ = "0.1.0"
__all__, __getattr__ = exports(
    __name__,
    {
        "errors": "InputError",
        "lm.tokenizer": "KmerTokenizer",
        "lm.trainer": "BPTrainer",
        "lm.longalign": "LMDataset LMSortDataset LMPackDataset",
        "annotation.shards": "PackedAnnotationDataset",
        "geography.indices": "IndexSet",
        "geography.batches": "build_genotype_table index_batches array_batches flip_genotypes",
    },
)
