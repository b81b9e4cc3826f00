site_name: nextlook
strict: true
use_directory_urls: false  # so that the site opens from a disk
theme:
  name: readthedocs
  highlightjs: false  # which it would fetch from elsewhere
extra_css: [wrapped.css]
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
  - index.md
  - Tutorials: [find.md, good-parts.md, compare.md]
  - Prepare data: [data.md, images.md, boxes.md, studio.md]
  - Train and test: [training.md, evaluation.md, calibration.md]
  - Use a model: [predict.md, live.md, deploy.md]
  - Methods: [zoom.md, methods.md, extending.md]
  - Measurements: [results.md, speed.md, papers.md]
  - Reference: [api.md, architecture.md]
