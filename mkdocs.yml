site_name: numpyro_immersion
theme:
  name: material
  font: false
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - The method: method.md
  - How to choose:
      - A map: maps.md
      - A lam: lam.md
      - A calibration: calibration.md
  - Guides:
      - Traces and models: traces.md
      - Prediction: prediction.md
      - More predictors than rows: wide.md
      - Regions, contrasts and limits: regions.md
      - Plots: plots.md
      - Other methods: comparison.md
      - Post-selection intervals: selective.md
      - Large data: large-data.md
      - Simulation studies: studies.md
  - The papers:
      - Pal & Ghosal: pal-ghosal.md
      - Kivaranovic & Leeb: kivaranovic-leeb.md
  - Reference:
      - API: api.md
      - The saved format: format.md
      - Limits: limits.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: changelog.md
