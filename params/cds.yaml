# papermill notebooks/04_annotate_cds.ipynb out.ipynb -f params/cds.yaml
# Your assemblies: a path, a list or a glob. Empty: the bundled Thermococcus genome, with its reference.
genome: ""
# Optional: their annotation, to score against.
annotation: ""
genetic_code: auto

# Empty: three bundled genomes. The model is trained once and kept.
train_genomes: ""
train_annotations: ""
steps: 3000
