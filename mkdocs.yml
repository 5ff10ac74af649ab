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
  - How to:
      - Read a trace or a model: traces.md
      - Bring your data: data.md
      - Report and plot: reports.md
      - Find submodels and discoveries: submodels.md
      - Choose an interval: calibration.md
      - Choose a map and a lam: maps.md
      - Predict and validate: prediction.md
      - Compare with other methods: comparison.md
      - Condition on selection: selective.md
      - Check coverage on your design: studies.md
  - The method: method.md
  - The evidence:
      - Inclusion and coverage: evidence.md
      - Performance: performance.md
      - Pal & Ghosal: pal-ghosal.md
      - Kivaranovic & Leeb: kivaranovic-leeb.md
  - Reference:
      - API: api.md
      - The saved format: format.md
      - Architecture: architecture.md
      - Changelog: changelog.md
