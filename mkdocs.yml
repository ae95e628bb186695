site_name: circumflex
site_description: Split, preprocess, tune, score and compare models in one call.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/fenced_examples.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            filters:
              - "!^_"
              # For the package's own use.
              - "!^(can_score|check_state|complete|held_out_answers|settle|splitter|tasks_with)$"
              - "!^(unfitted_steps|with_best|without_function)$"
nav:
  - index.md
  - coming-from-caret.md
  - book.md
  - Modelling:
      - auto.md
      - training.md
      - messy-tables.md
      - time.md
      - methods.md
      - linear-models.md
      - boosting.md
      - preprocessing.md
      - comparing.md
      - plots.md
      - own-method.md
  - Other outcomes:
      - survival.md
      - ordered-classes.md
      - counts.md
      - quantiles.md
  - Beyond caret:
      - corrected-scores.md
      - nested-resampling.md
      - thresholds.md
      - intervals.md
      - racing.md
      - feature-selection.md
      - stacking.md
  - After training:
      - explaining.md
      - validating.md
      - keeping-in-use.md
  - Files:
      - command-line.md
      - reading-files.md
      - model-file.md
  - Walkthroughs:
      - walkthroughs/first_classifier.md
      - walkthroughs/spam_wages_juice.md
      - walkthroughs/preparing_predictors.md
      - walkthroughs/boundaries_and_metrics.md
      - walkthroughs/risk_and_overfitting.md
      - walkthroughs/time_to_recurrence.md
      - walkthroughs/risk_model.md
      - walkthroughs/prices.md
  - Reference:
      - reference.md
      - limits.md
      - performance.md
      - architecture.md
