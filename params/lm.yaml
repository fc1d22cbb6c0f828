# papermill notebooks/02_train_lm.ipynb out.ipynb -f params/lm.yaml
# Your FASTA, FASTQ, GenBank or table (a path, a list or a glob), or a corpus. Empty: the bundled E. coli genome.
sequences: ""

k: 6
context: 128
layers: 2
width: 48
heads: 2
mlp_width: 128

steps: 1800
batch_size: 16
learning_rate: 0.01
optimizer: muon
bp_start: 0.7
