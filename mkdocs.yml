site_name: nextlook
strict: true
use_directory_urls: false  # so that the site opens from a disk
theme:
  name: readthedocs
  highlightjs: false  # which it would fetch from elsewhere
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/fenced.py]
            heading_level: 2
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Start: [index.md, install.md, tutorial.md, choosing.md, glossary.md]
  - Data: [data.md, images.md, slides.md, remote.md, boxes.md, datasets.md]
  - Use: [studio.md, find.md, good-parts.md, batches.md, commands.md, python.md, training.md, evaluation.md, calibration.md, live.md, serve.md, export.md, integrations.md]
  - Methods: [zoom.md, gain.md, backbones.md, sensors.md, expac.md, rbm.md, baselines.md]
  - Research: [compare.md, extending.md, results.md, speed.md, gain-ablations.md, expac-claims.md]
  - Reference: [api.md, architecture.md]
