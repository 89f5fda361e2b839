# The site that `nox -s docs` builds.
site_name: jsonrail
site_description: Typed JSON out of language models
site_dir: build/site
# Links name the .html files, so the pages can also be read from the disk.
use_directory_urls: false
hooks: [docs/_site/hooks.py]
exclude_docs: /_site/
watch: [README.md, sdk, schema_tools]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal, accent: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal, accent: teal}

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [sdk, schema_tools]
          options:
            # Reads the `#:` comment above an attribute as its docstring.
            extensions: [griffe_sphinx]
            preload_modules: [jsonrail_schema]
            docstring_style: google
            # The second filter hides the members of `Plan` that only the sdk uses.
            filters: ["!^_", "!^(branch_recorder|decoder|reshapes|schema_with_all_constraints|starts_as)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_overloads: false
            show_signature_annotations: true
            show_labels: false
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Start: index.md
  - tutorial.md
  - Tasks:
      - calls.md
      - documents.md
      - evidence.md
      - evaluation.md
      - learning.md
      - review.md
      - streaming.md
      - tools.md
      - bulk.md
      - retries.md
      - observing.md
      - servers.md
      - clouds.md
      - local.md
      - wrapping.md
      - cli.md
      - deploying.md
      - recipes.md
      - testing.md
      - extending.md
      - instructor.md
  - Reference:
      - schemas.md
      - grammars.md
      - guard.md
      - repairs.md
      - quoting.md
      - mask.md
      - recovery.md
      - protocols.md
      - results-file.md
      - errors.md
  - API reference:
      - reference/jsonrail.md
      - reference/jsonrail.backends.md
      - reference/jsonrail.testing.md
      - reference/jsonrail_schema.md
  - Project:
      - changelog.md
      - benchmarks.md
      - architecture.md
      - contributing.md
