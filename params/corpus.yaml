# papermill notebooks/01_prepare_corpus.ipynb out.ipynb -f params/corpus.yaml
# Your FASTA, FASTQ, GenBank or table: a path, a list or a glob. Empty: the genes of the bundled E. coli genome.
sequences: ""

k: 6
context: 1024
export_longalign: false
