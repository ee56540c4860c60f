site_name: bvwc_jax
site_description: Image classification by visual words, in JAX
site_dir: build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: |
  *.py
  *.pyc
  *.ipynb
not_in_nav: source/*
hooks: [docs/site_hooks.py]
theme:
  name: readthedocs
markdown_extensions:
  - tables
  - fenced_code
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Guide:
      - guide/classify.md
      - guide/inspect.md
      - guide/search.md
      - guide/method.md
      - guide/experiments.md
      - guide/research.md
      - guide/extend.md
      - walkthrough.md
      - sweeps.md
  - Reference:
      - reference/machines.md
      - reference/commands.md
      - reference/inputs.md
      - reference/configuration.md
      - reference/methods.md
      - reference/api.md
      - reference/functions.md
      - reference/files.md
      - reference/papers.md
      - reference/development.md
      - changelog.md
      - credits.md
  - Measurements:
      - measurements/presets.md
      - measurements/papers.md
      - measurements/pretrained.md
      - measurements/inspection.md
      - measurements/search.md
      - measurements/speed.md
