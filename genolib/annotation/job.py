"""Open a run of notebook 04."""

from genolib import datasets
from genolib.annotation import model
from genolib.annotation.settings import OF_THE_QUERY, CdsSettings
from genolib.run import saved
from genolib.run.folder import Run, bundled, files_named
from genolib.training import launch

OF_A_GENOME = ("genes.gff3", "proteins.faa", "segments.gff3", "cds.plus.bw", "cds.minus.bw")


def start(settings: CdsSettings) -> Run[CdsSettings]:
    """Check that the inputs are there, and open the run folder."""
    s = settings
    launch.check(s)
    inputs = {name: files_named(getattr(s, name)) for name in ("genome", "annotation")}
    inputs |= {
        name: files_named(getattr(s, name) * s.trains) for name in ("train_genomes", "train_annotations", "shards")
    }
    if s.is_demo:
        inputs["genome"], inputs["annotation"] = map(bundled, datasets.annotated([datasets.TO_ANNOTATE]))
    if s.trains and not (s.train_genomes or s.shards):
        inputs["train_genomes"], inputs["train_annotations"] = map(bundled, datasets.annotated(datasets.TO_TRAIN_ON))
    inputs["model"], inputs["encoder"] = saved.as_input(s.model, model.KIND, model.FORMAT), []
    if s.encoder:
        from genolib.lm import layout

        inputs["encoder"] = layout.as_input(s.encoder)
        layout.require_kmers(inputs["encoder"][0].path)
    return Run("cds", s, inputs, ["shards", "model", "genomes", *OF_A_GENOME, *launch.OUTPUTS])


def model_key(run: Run[CdsSettings]) -> dict[str, object]:
    return {name: value for name, value in run.identity.items() if name not in OF_THE_QUERY}
