"""DNA language models: prepare a corpus, train on it, and put the model to work."""

from genolib._lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "settings": "CorpusSettings TrainSettings",
        "preparation": "start_corpus prepare",
        "data": "load_data",
        "training": "start_training train",
        "evaluation": "evaluate",
        "model": "load",
    },
)
