# papermill notebooks/07_compare_runs.ipynb out.ipynb -f params/compare.yaml
# Run folders, or folders of them: a path, a list or a glob. Empty: everything in runs/.
runs: ""
