# Each stage is a script in stages/, and reruns when one of its `deps` or `params` changes.
# If DVC "could not find 'item.use'", a method in params.yaml lacks `use`, the path of its file.

stages:
  download:
    foreach: ${datasets}
    do:
      cmd: python stages/download.py ${item}
      deps:
        - stages/download.py
        - embeddings
        - local_copies
        - src/misd/arrays.py
        - src/misd/datasets
        - src/misd/embeddings.py
        - src/misd/encoders/copies.py
        - src/misd/inputs
        - src/misd/learning/class_evidence.py
        - src/misd/learning/near_copies.py
      params: [shipped, source, sources, pool_images, test_images, precision]
      outs: ["artifacts/images/${item}"]

  embed:
    matrix:
      backbone: ${backbones}
      dataset: ${datasets}
    cmd: python stages/embed.py ${item.backbone} ${item.dataset}
    deps:
      - stages/embed.py
      - artifacts/images/${item.dataset}
      - embeddings
      - local_copies
      - src/misd/arrays.py
      - src/misd/datasets
      - src/misd/embeddings.py
      - src/misd/encoders
      - src/misd/learning/products.py
      - src/misd/storage
      - src/misd/tensors.py
      - src/misd/views.py
    params: [shipped, sources, pool_images, test_images, template, views, precision]
    outs: ["artifacts/embeddings/${item.backbone}_${item.dataset}.npz"]

  shots:
    cmd: python stages/shots.py
    deps:
      - stages/shots.py
      - artifacts/embeddings
      - src/misd/arrays.py
      - src/misd/benchmark/shots.py
      - src/misd/classifier.py
      - src/misd/datasets
      - src/misd/embeddings.py
      - src/misd/learning/class_evidence.py
      - src/misd/learning/near_copies.py
      - src/misd/tensors.py
    params: [backbones, datasets, seeds]
    outs: [artifacts/shots]

  tune:
    foreach: ${datasets}
    do:
      cmd: python stages/tune.py ${item}
      deps:
        - stages/tune.py
        - artifacts/embeddings
        - artifacts/images/${item}
        - artifacts/shots
        - embeddings
        - local_copies
        - src/misd/arrays.py
        - src/misd/benchmark/fitting.py
        - src/misd/benchmark/protocols.py
        - src/misd/classifier.py
        - src/misd/datasets
        - src/misd/embeddings.py
        - src/misd/encoders
        - src/misd/learning/products.py
        - src/misd/method.py
        - src/misd/methods/sct.py
        - src/misd/paper/authors_prompts.py
        - src/misd/paper/pipeline/tuning.py
        - src/misd/tensors.py
        - src/misd/views.py
      params:
        [backbones, shipped, sources, pool_images, test_images, template, precision, main_shots, seeds, prompt_tuning]
      outs: ["artifacts/tuned/${item}"]

  # DVC watches whole files, and cannot follow imports. So this stage lists, in artifacts/code, the
  # method files and the functions of src/misd/paper that each later stage runs, with checksums.
  checksum:
    cmd: python stages/checksum.py
    deps: [baselines, local_copies, src/misd, stages]
    params: [methods]
    outs: [artifacts/code]

  fit:
    foreach: ${methods}
    do:
      cmd: python stages/fit.py ${key}
      deps:
        - stages/fit.py
        - ${item.use}
        - artifacts/code/fit.json
        - artifacts/code/methods/${key}.json
        - artifacts/embeddings
        - artifacts/shots
        - artifacts/tuned
        - src/misd/arrays.py
        - src/misd/benchmark
        - src/misd/classifier.py
        - src/misd/datasets
        - src/misd/embeddings.py
        - src/misd/encoders
        - src/misd/inputs
        - src/misd/kit
        - src/misd/method.py
        - src/misd/metrics
        - src/misd/tensors.py
        - src/misd/views.py
      params: [backbones, datasets, shots, main_shots, seeds, prompt_tuning.backbone, "methods.${key}"]
      outs: ["artifacts/scores/${key}.npz"]

  measure:
    foreach: ${methods}
    do:
      cmd: python stages/measure.py ${key}
      deps:
        - stages/measure.py
        - artifacts/code/measure.json
        - artifacts/embeddings
        - artifacts/scores/${key}.npz
        - src/misd/arrays.py
        - src/misd/benchmark
        - src/misd/datasets/sampling.py
        - src/misd/metrics
        - src/misd/tensors.py
      params: [backbones, main_shots, resamples, ece_bins, thresholds, "methods.${key}"]
      outs: ["artifacts/measured/${key}.npz"]

  experiment:
    foreach: # each with the section of params.yaml that it reads
      open_vocabulary: prompt_tuning
      backbones: prompt_tuning
      sensitivity: sensitivity
      midpoint: midpoint
      label_smoothing: label_smoothing
      retinopathy: label_smoothing
    do:
      cmd: python stages/experiment.py ${key}
      deps:
        - stages/experiment.py
        - artifacts/code/experiments/${key}.json
        - artifacts/embeddings
        - artifacts/shots
        - artifacts/tuned
        - embeddings
        - src/misd/arrays.py
        - src/misd/benchmark
        - src/misd/classifier.py
        - src/misd/datasets
        - src/misd/embeddings.py
        - src/misd/kit
        - src/misd/method.py
        - src/misd/metrics
        - src/misd/tensors.py
        - src/misd/views.py
      params: [backbones, datasets, test_images, main_shots, seeds, resamples, "${item}"]
      outs: ["artifacts/experiments/${key}.npz"]

  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - stages/evaluate.py
      - artifacts/embeddings
      - artifacts/experiments
      - artifacts/measured
      - src/misd/arrays.py
      - src/misd/benchmark
      - src/misd/classifier.py
      - src/misd/datasets
      - src/misd/embeddings.py
      - src/misd/encoders/prompt_tuning/budget.py
      - src/misd/kit
      - src/misd/learning
      - src/misd/methods
      - src/misd/metrics
      - src/misd/paper
      - src/misd/report/table.py
      - src/misd/report/wording.py
      - src/misd/tensors.py
    params:
      - params.yaml:
    outs: # file by file, since DVC empties an output, and results/ may hold folders of your own
      - results/calibration.csv: &in_git {cache: false}
      - results/claims.csv: *in_git
      - results/comparisons.csv: *in_git
      - results/intervals.csv: *in_git
      - results/label_smoothing.csv: *in_git
      - results/label_smoothing_statements.csv: *in_git
      - results/metrics.csv: *in_git
      - results/midpoint.csv: *in_git
      - results/open_vocabulary.csv: *in_git
      - results/per_class.csv: *in_git
      - results/prompt_tuning.csv: *in_git
      - results/provenance.json: *in_git
      - results/published.csv: *in_git
      - results/reliability.csv: *in_git
      - results/retinopathy.csv: *in_git
      - results/retinopathy_comparisons.csv: *in_git
      - results/retinopathy_intervals.csv: *in_git
      - results/retinopathy_reliability.csv: *in_git
      - results/retinopathy_statements.csv: *in_git
      - results/risk_coverage.csv: *in_git
      - results/sensitivity.csv: *in_git
      - results/summary: *in_git
      - results/tau.csv: *in_git
      - results/templates.csv: *in_git
      - results/thresholds.csv: *in_git
      - results/timings.csv: *in_git

  report:
    cmd: python stages/report.py
    deps:
      - stages/report.py
      - results
      - src/misd/benchmark
      - src/misd/datasets
      - src/misd/kit
      - src/misd/learning/lmn_settings.py
      - src/misd/methods/lmn.py
      - src/misd/metrics
      - src/misd/paper
      - src/misd/report
    outs:
      - paper_tables/.checksums.json: *in_git
      - paper_tables/figures: *in_git
      - paper_tables/tables: *in_git
      - paper_tables/report.html: *in_git
      - paper_tables/report.md: *in_git

metrics:
  - results/summary/auroc.json

plots:
  - Mean AUROC by method:
      template: bar_horizontal_sorted
      x: auroc
      y:
        results/summary/by_method.csv: method
      x_label: Mean AUROC
  - Mean AUROC by shots:
      template: stages/lines.json
      x: shots
      y:
        results/summary/by_shots.csv: auroc
      y_label: Mean AUROC
  - The LMN by lambda:
      template: stages/lines.json
      x: value
      y:
        results/summary/by_lambda.csv: auroc
      x_label: lambda
      y_label: Mean AUROC
  - The LMN by beta:
      template: stages/lines.json
      x: value
      y:
        results/summary/by_beta.csv: auroc
      x_label: beta
      y_label: Mean AUROC
