# papermill notebooks/05_predict_properties.ipynb out.ipynb -f params/properties.yaml
# Your tables (a path, a list or a glob), or a database in Prot2Prop's schema. Empty: the bundled peptides.
data: ""
# Optional: the columns to learn, such as [solubility, "location:class"], and sequences to predict.
tasks: ""
predict: ""

encoder: facebook/esm2_t6_8M_UR50D
split: hash
steps: 3000
