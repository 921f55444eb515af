# conda env create --file environment.yml, from this folder.
name: quantgen
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pandas>=3.0
  - numpy>=2.0
  - numba>=0.62
  - pyarrow>=18
  - scipy
  - scikit-learn
  - statsmodels
  - xgboost=*=cpu*
  - pytorch-cpu
  - pytorch-lightning
  - safetensors
  - jupyterlab
  - ipywidgets
  - plotly>=6.0
  - pip
  - pip:
      - vectorbt>=1.0
      - skfolio
      # conda-forge's older build fails beside pandas 3.
      - exchange-calendars>=4.13
      - --editable .
