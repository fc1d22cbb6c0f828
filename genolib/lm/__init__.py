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
        "use.settings": "UseSettings",
        "use.job": "start_use open_job",
        "use.report_sequences": "report_scores report_recovery report_embeddings report_generation",
        "use.report_variants": "report_variants report_mutagenesis",
        "use.scoring": "score score_bases",
        "use.variants": "score_variants mutagenesis",
        "use.generation": "generate",
        "use.recovering": "recovery",
        "use.embedding": "embed",
    },
)
