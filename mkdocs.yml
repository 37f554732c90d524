site_name: Tickwise
site_description: Fast spiking network simulation and training, with the same bits however the work is split
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [src, README.md, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Material's fonts come from Google. Without them the site fetches nothing from elsewhere.
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Use dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Use light colours}
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      # Also at dots and brackets, so that `connect_dense` finds `network.connect_dense(...)`.
      separator: '[\s\-.,:;=()\[\]"/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            extensions: [docs/api_extension.py]
            filters: public
            group_by_category: false
            inherited_members: [notes, of_trial, rates_hz, simulate, trainer]
            line_length: 80
            members_order: [__all__, source]
            merge_init_into_class: true
            show_attribute_values: false
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_members_full_path: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Home: index.md
      - Install and overview: overview.md
      - start/bmtk.md
      - start/plastic.md
      - start/pytorch.md
      - concepts.md
  - Coming from:
      - BMTK: coming-from/bmtk.md
      - NEST or Brian 2: coming-from/nest-and-brian.md
      - snnTorch: coming-from/snntorch.md
  - How to:
      - how-to/sweeps.md
      - how-to/cluster.md
      - how-to/own-cell.md
      - how-to/own-synapse.md
      - how-to/divergence.md
  - Reference:
      - reference/command-line.md
      - reference/options.md
      - reference/cells.md
      - reference/synapses.md
      - reference/models.md
      - reference/sonata.md
      - reference/training.md
      - reference/v1.md
      - reference/pytorch.md
      - reference/export.md
      - reference/potential.md
      - reference/numerics.md
      - reference/conformance.md
      - reference/cuda.md
      - reference/mpi.md
      - reference/files.md
  - API:
      - api/networks.md
      - api/simulating.md
      - api/cells.md
      - api/synapses.md
      - api/stimuli.md
      - api/models.md
      - api/training.md
      - api/pytorch.md
      - api/files.md
      - api/bmtk.md
      - api/reports.md
      - api/potentials.md
  - Project:
      - performance.md
      - platforms.md
      - architecture.md
      - changelog.md
      - contributing.md
      - Licence: licence.md
