# papermill notebooks/06_locate_samples.ipynb out.ipynb -f params/locate.yaml
# Your VCF, BCF, PLINK, zarr or table, and the table of sampleID, x and y. Empty: a simulated landscape.
genotypes: ""
samples: ""

coordinates: degrees
method: auto
steps: 2000
