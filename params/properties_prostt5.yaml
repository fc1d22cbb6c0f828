# papermill notebooks/05_predict_properties.ipynb out.ipynb -f params/properties_prostt5.yaml
# Prot2Prop's own encoder and split. ProstT5's encoder has 1.2B parameters and needs a GPU.
data: ""
predict: ""

encoder: Rostlab/ProstT5
# Its weights may come only as a PyTorch pickle, which is then loaded with weights_only.
allow_pickle: true
batch_tokens: 8192
split: shuffle
seed: 1
steps: 5000
