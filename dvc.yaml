# `plan` checks params.yaml and writes a small file for every other stage: the parameters that the
# stage uses and a digest of all the code that it imports. Each stage depends on its own.
# The profile is part of each stage's name, so profiles keep separate outputs and lock entries.
# `persist` marks stages that keep, dataset by dataset, the outputs whose inputs have not changed.

stages:
  plan:
    matrix: &profile
      profile: ["${run.name}"]
    cmd: python stages/plan.py
    deps: [src/misd, stages, local_copies]
    params:
      - params.yaml:
    outs:
      - artifacts/${run.name}/plan: &plain {cache: false}

  download:
    matrix:
      profile: ["${run.name}"]
      dataset: ${run.datasets}
    cmd: python stages/download.py artifacts/${run.name}/plan/download-${item.dataset}.json
    deps:
      - artifacts/${run.name}/plan/download-${item.dataset}.json
    outs:
      - artifacts/${run.name}/data/images/${item.dataset}: *plain

  embed:
    matrix:
      profile: ["${run.name}"]
      backbone: ${run.backbones}
      dataset: ${run.datasets}
    cmd: python stages/embed.py artifacts/${run.name}/plan/embed-${item.backbone}-${item.dataset}.json
    deps:
      - artifacts/${run.name}/plan/embed-${item.backbone}-${item.dataset}.json
      - artifacts/${run.name}/data/images/${item.dataset}
    outs:
      - artifacts/${run.name}/data/embeddings/${item.backbone}-${item.dataset}.npz: *plain

  adopt:
    matrix:
      profile: ["${run.name}"]
      cell: ${run.embeddings}
    cmd: python stages/adopt.py artifacts/${run.name}/plan/adopt-${item.cell}.json
    deps:
      - artifacts/${run.name}/plan/adopt-${item.cell}.json
    outs:
      - artifacts/${run.name}/data/embeddings/${item.cell}.npz: *plain

  sample:
    matrix: *profile
    cmd: python stages/sample.py artifacts/${run.name}/plan/sample.json
    deps:
      - artifacts/${run.name}/plan/sample.json
      - artifacts/${run.name}/data/embeddings
    outs:
      - artifacts/${run.name}/shots: *plain

  fit:
    matrix:
      profile: ["${run.name}"]
      method: ${methods}
    cmd: python stages/fit.py artifacts/${run.name}/plan/fit-${item.method}.json
    deps:
      - artifacts/${run.name}/plan/fit-${item.method}.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/shots
    outs:
      - artifacts/${run.name}/scores/${item.method}: &kept {cache: false, persist: true}

  evaluate:
    matrix:
      profile: ["${run.name}"]
      table: [metrics, open_vocabulary, shift, templates]
    cmd: python stages/evaluate.py artifacts/${run.name}/plan/evaluate-${item.table}.json
    deps:
      - artifacts/${run.name}/plan/evaluate-${item.table}.json
      - artifacts/${run.name}/scores
    outs:
      - results/${run.name}/${item.table}.csv: *plain

  tune:
    matrix: *profile
    cmd: python stages/tune.py artifacts/${run.name}/plan/tune.json
    deps:
      - artifacts/${run.name}/plan/tune.json
      - artifacts/${run.name}/data
      - artifacts/${run.name}/shots
    outs:
      - artifacts/${run.name}/tuned: *kept

  prompt_tuning:
    matrix: *profile
    cmd: python stages/prompt_tuning.py artifacts/${run.name}/plan/prompt_tuning.json
    deps:
      - artifacts/${run.name}/plan/prompt_tuning.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/tuned
    outs:
      - artifacts/${run.name}/experiments/prompt_tuning: *plain
      - results/${run.name}/prompt_tuning.csv: *plain

  sensitivity:
    matrix: *profile
    cmd: python stages/sensitivity.py artifacts/${run.name}/plan/sensitivity.json
    deps:
      - artifacts/${run.name}/plan/sensitivity.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/shots
    outs:
      - artifacts/${run.name}/experiments/sensitivity: *kept
      - results/${run.name}/sensitivity.csv: *plain

  midpoint:
    matrix: *profile
    cmd: python stages/midpoint.py artifacts/${run.name}/plan/midpoint.json
    deps:
      - artifacts/${run.name}/plan/midpoint.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/shots
    outs:
      - artifacts/${run.name}/experiments/midpoint: *kept
      - results/${run.name}/midpoint.csv: *plain

  label_smoothing:
    matrix: *profile
    cmd: python stages/label_smoothing.py artifacts/${run.name}/plan/label_smoothing.json
    deps:
      - artifacts/${run.name}/plan/label_smoothing.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/shots
    outs:
      - artifacts/${run.name}/experiments/label_smoothing: *kept
      - results/${run.name}/label_smoothing.csv: *plain
      - results/${run.name}/label_smoothing_statements.csv: *plain

  tau:
    matrix: *profile
    cmd: python stages/tau.py artifacts/${run.name}/plan/tau.json
    deps:
      - artifacts/${run.name}/plan/tau.json
      - artifacts/${run.name}/scores
    outs:
      - results/${run.name}/tau.csv: *plain

  calibration:
    matrix: *profile
    cmd: python stages/calibration.py artifacts/${run.name}/plan/calibration.json
    deps:
      - artifacts/${run.name}/plan/calibration.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/scores
    outs:
      - results/${run.name}/calibration.csv: *plain
      - results/${run.name}/reliability.csv: *plain
      - results/${run.name}/per_class.csv: *plain

  thresholds:
    matrix: *profile
    cmd: python stages/thresholds.py artifacts/${run.name}/plan/thresholds.json
    deps:
      - artifacts/${run.name}/plan/thresholds.json
      - artifacts/${run.name}/scores
    outs:
      - results/${run.name}/thresholds.csv: *plain
      - results/${run.name}/risk_coverage.csv: *plain

  compare:
    matrix: *profile
    cmd: python stages/compare.py artifacts/${run.name}/plan/compare.json
    deps:
      - artifacts/${run.name}/plan/compare.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/scores
      - artifacts/${run.name}/experiments/sensitivity
      - artifacts/${run.name}/experiments/prompt_tuning
    outs:
      - results/${run.name}/claims.csv: *plain
      - results/${run.name}/published.csv: *plain
      - results/${run.name}/intervals.csv: *plain
      - results/${run.name}/leaderboard.csv: *plain

  describe:
    matrix: *profile
    cmd: python stages/describe.py artifacts/${run.name}/plan/describe.json
    deps:
      - artifacts/${run.name}/plan/describe.json
      - artifacts/${run.name}/data/embeddings
      - artifacts/${run.name}/scores
    outs:
      - results/${run.name}/provenance.json: *plain
      - results/${run.name}/timings.csv: *plain
    metrics:
      - results/${run.name}/auroc.json: *plain

  tables:
    matrix: *profile
    cmd: python stages/tables.py artifacts/${run.name}/plan/tables.json
    deps:
      - artifacts/${run.name}/plan/tables.json
      - results/${run.name}
    outs:
      - paper_tables/${run.name}/tables: *plain

  figures:
    matrix: *profile
    cmd: python stages/figures.py artifacts/${run.name}/plan/figures.json
    deps:
      - artifacts/${run.name}/plan/figures.json
      - results/${run.name}
    outs:
      - paper_tables/${run.name}/figures: *plain

  report:
    matrix: *profile
    cmd: python stages/report.py artifacts/${run.name}/plan/report.json
    deps:
      - artifacts/${run.name}/plan/report.json
      - results/${run.name}
      - paper_tables/${run.name}/figures
    outs:
      - paper_tables/${run.name}/report.html: *plain
      - paper_tables/${run.name}/report.md: *plain

plots:
  - AUROC by shots:
      template: scatter
      x: shots
      y:
        results/${run.name}/metrics.csv: auroc
  - paper_tables/${run.name}/figures/shots.png
  - paper_tables/${run.name}/figures/lambda.png
  - paper_tables/${run.name}/figures/beta.png
