# papermill notebooks/02_train_lm.ipynb out.ipynb -f params/finetune.yaml
# Gentle settings for large pretrained weights. The default model has 1.2B parameters and needs a GPU.
model: GenerTeam/GENERator-v2-prokaryote-1.2b-base
sequences: ""

context: 2048
steps: 500
batch_size: 16
accumulation: 8
gradient_checkpointing: true
checkpoint_every: 100

optimizer: adamw
learning_rate: 0.00002
warmup: 0.1
weight_decay: 0.01
# GENERator's own loss from the first step.
bp_start: 0
