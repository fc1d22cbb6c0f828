# papermill notebooks/03_use_lm.ipynb out.ipynb -f params/use_lm.yaml
# A run of notebook 02, or a model in GENERator's layout. Empty: the model of params/lm.yaml, trained if need be.
model: ""
demo_steps: 1800

# Each part runs when its input is named. With none, the demo runs on held-out genes of E. coli.
sequences: ""
reference: ""
variants: ""
region: ""
prompts: ""
