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
              - "!^(can_score|check_state|complete|splitter|tasks_with)$"
              - "!^(unfitted_steps|with_best|without_function)$"
nav:
  - Start:
      - Your first model: index.md
      - app.md
      - command-line.md
      - coming-from-caret.md
      - Walkthroughs:
          - walkthroughs/first_classifier.md
          - walkthroughs/spam_wages_juice.md
          - walkthroughs/preparing_predictors.md
          - walkthroughs/boundaries_and_metrics.md
          - walkthroughs/risk_and_overfitting.md
          - walkthroughs/risk_model.md
          - walkthroughs/prices.md
          - walkthroughs/time_to_recurrence.md
          - walkthroughs/putting_to_work.md
          - walkthroughs/forecasting_sales.md
  - Guides:
      - Prepare a table:
          - reading-files.md
          - messy-tables.md
          - preprocessing.md
          - imputation.md
          - text.md
          - feature-selection.md
      - Train a model:
          - auto.md
          - training.md
          - comparing.md
          - stacking.md
          - racing.md
          - linear-models.md
          - boosting.md
      - Predict other outcomes:
          - forecasting.md
          - time.md
          - survival.md
          - ordered-classes.md
          - counts.md
          - quantiles.md
      - Judge a model:
          - corrected-scores.md
          - nested-resampling.md
          - validating.md
          - assumptions.md
          - explaining.md
          - uncertainty.md
          - plots.md
      - Put it to use:
          - shortlists.md
          - thresholds.md
          - intervals.md
          - serving.md
          - keeping-in-use.md
          - equation.md
          - tripod.md
          - exporting.md
          - scikit-learn.md
      - Extend it:
          - own-method.md
          - extending.md
  - Reference:
      - reference.md
      - methods.md
      - model-file.md
      - limits.md
      - performance.md
      - book.md
      - architecture.md
