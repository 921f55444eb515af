# conda env create --file environment.yml, from this folder. It has the core and every extra of pyproject.toml.
name: quantgen
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - charset-normalizer>=3.3
  - filelock>=3.16
  - jinja2>=3.1
  - numba>=0.62,<0.69
  - numpy>=2.0
  - pandas>=3.0
  - plotly>=6.0
  - psutil>=6.0
  - pyarrow>=18
  - python-calamine>=0.3
  - scikit-learn>=1.7
  - scipy>=1.14
  - skops>=0.13
  - statsmodels>=0.14.6
  - tqdm>=4.66
  - typer>=0.16
  # deep
  - pytorch-cpu>=2.5
  - pytorch-lightning>=2.5
  - safetensors>=0.5
  - cloudpickle>=3.0
  # llm
  - llguidance>=1.7
  - openai>=2.0
  - peft>=0.18
  - transformers>=5.0
  # feeds
  - yfinance>=1.0
  # cluster
  - distributed>=2025.1
  - threadpoolctl>=3.5
  # lab
  - ipython>=8.12
  - ipywidgets>=8.1
  - jupyterlab>=4.3
  - pip
  - pip:
      # conda-forge's older build fails beside pandas 3.
      - exchange-calendars>=4.13
      # pip adds the rest: skfolio, vectorbt, databento-dbn and xgboost. It would install xgboost-cpu over conda's xgboost.
      - --editable .[all]
