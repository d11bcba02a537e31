# From the project's root: micromamba create -f environment.yml
# pyproject.toml is the one list of dependencies.
name: mgce
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .
