site_name: graphops
theme: readthedocs
hooks: [docs/generate.py]
exclude_docs: "*.py"
validation:
  links: {not_found: info, unrecognized_links: info, anchors: warn}  # some links lead to the code
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., workflows]
          options: {show_root_heading: true, show_source: false, separate_signature: true, heading_level: 2}
nav:
  - graphops: index.md
  - Tutorial: tutorial.md
  - Ask: [questions.md, gallery.md, rows.md, lists.md, acting.md, tables.md, schema.md, databases.md, text.md]
  - Graphs: [choosing.md, predictions.md, pairs.md, retrieval.md, typed.md, method.md, papers.md]
  - Run: [job.md, inputs.md, outputs.md, export.md, python.md]
  - Operate: [nightly.md, updates.md, cluster.md, faults.md, compatibility.md]
  - Change: [architecture.md, performance.md]
  - Reference: [glossary.md, reference.md, keys.md]
