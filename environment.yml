name: genolib
channels:
  - conda-forge
  - nodefaults
variables:
  # A user-level python3 kernel would otherwise win over this environment's.
  JUPYTER_PREFER_ENV_PATH: "1"
dependencies:
  - python>=3.11,<3.14
  - accelerate>=1.12
  - filelock>=3.13
  - h5py>=3.11
  - huggingface_hub>=1.0
  - ipykernel>=7
  - jupyterlab>=4
  - matplotlib-base>=3.9
  - nbconvert-core>=7
  - numpy>=2
  - papermill>=2.6
  - peft>=0.18
  - python-calamine>=0.6
  - python-duckdb>=1.4
  - pytorch>=2.13
  - pyyaml>=6
  - safetensors>=0.5
  - scikit-learn>=1.5
  - scipy>=1.13
  - tokenizers>=0.22
  - transformers>=5.17
  - xopen>=2.1
  - pip
  # conda-forge has no builds of these, or none for NumPy 2.
  - pip:
      - bed-reader>=1.0
      - cyvcf2>=0.31
      - dnaio>=1.2
      - gb-io>=0.3
      - pybigtools>=0.2
      - pyopal>=0.7
      - -e .
