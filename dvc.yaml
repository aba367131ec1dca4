# `plan` checks params.yaml and writes a small file for every other stage: the parameters that the
# stage uses, and the declared version or a digest of its code. Each stage depends on its own.
# The profile is part of each stage's name, so profiles keep separate outputs and lock entries.
# `persist` marks stages that keep, dataset by dataset, the outputs whose inputs have not changed.
#
# If DVC "could not find 'profile'", params.yaml is in its earlier form: run `misd update-params`.

stages:
  plan:
    matrix: &profile
      profile: ["${profile}"]
    cmd: python stages/plan.py
    deps: [src/misd, stages, embeddings, local_copies]
    params:
      - params.yaml:
    outs:
      - artifacts/${profile}/plan: {cache: false}

  download:
    matrix: *profile
    cmd: python stages/download.py artifacts/${profile}/plan/download.json
    deps:
      - artifacts/${profile}/plan/download.json
    outs:
      - artifacts/${profile}/data/images: &kept {persist: true}

  embed:
    matrix: *profile
    cmd: python stages/embed.py artifacts/${profile}/plan/embed.json
    deps:
      - artifacts/${profile}/plan/embed.json
      - artifacts/${profile}/data/images
    outs:
      - artifacts/${profile}/data/embeddings: *kept

  sample:
    matrix: *profile
    cmd: python stages/sample.py artifacts/${profile}/plan/sample.json
    deps:
      - artifacts/${profile}/plan/sample.json
      - artifacts/${profile}/data/embeddings
    outs:
      - artifacts/${profile}/shots

  tune:
    matrix: *profile
    cmd: python stages/tune.py artifacts/${profile}/plan/tune.json
    deps:
      - artifacts/${profile}/plan/tune.json
      - artifacts/${profile}/data
    outs:
      - artifacts/${profile}/tuned: *kept

  fit:
    matrix:
      profile: ["${profile}"]
      method: ${methods}
    cmd: python stages/fit.py artifacts/${profile}/plan/fit-${item.method}.json
    deps:
      - artifacts/${profile}/plan/fit-${item.method}.json
      - artifacts/${profile}/data/embeddings
      - artifacts/${profile}/shots
    outs:
      - artifacts/${profile}/scores/${item.method}: *kept

  experiment:
    matrix:
      profile: ["${profile}"]
      name: [sensitivity, midpoint, label_smoothing]
    cmd: python stages/experiment.py artifacts/${profile}/plan/${item.name}.json
    deps:
      - artifacts/${profile}/plan/${item.name}.json
      - artifacts/${profile}/data/embeddings
      - artifacts/${profile}/shots
    outs:
      - artifacts/${profile}/experiments/${item.name}: *kept

  prompt_tuning:
    matrix: *profile
    cmd: python stages/prompt_tuning.py artifacts/${profile}/plan/prompt_tuning.json
    deps:
      - artifacts/${profile}/plan/prompt_tuning.json
      - artifacts/${profile}/data/embeddings
      - artifacts/${profile}/tuned
    outs:
      - artifacts/${profile}/experiments/prompt_tuning: *kept

  evaluate:
    matrix: *profile
    cmd: python stages/evaluate.py artifacts/${profile}/plan/evaluate.json
    deps:
      - artifacts/${profile}/plan/evaluate.json
      - artifacts/${profile}/data/embeddings
      - artifacts/${profile}/scores
      - artifacts/${profile}/experiments
    outs:
      - artifacts/${profile}/measures: *kept
      - results/${profile}: {cache: false}

  report:
    matrix: *profile
    cmd: python stages/report.py artifacts/${profile}/plan/report.json
    deps:
      - artifacts/${profile}/plan/report.json
      - results/${profile}
    outs:
      - paper_tables/${profile}: {cache: false}

metrics:
  - results/${profile}/summary/auroc.json

plots:
  - Mean AUROC by method:
      template: bar_horizontal_sorted
      x: auroc
      y:
        results/${profile}/summary/by_method.csv: method
      x_label: Mean AUROC
  - Mean AUROC by shots:
      x: shots
      y:
        results/${profile}/summary/by_shots.csv: [zero-shot, lmn, second-opinion]
      y_label: Mean AUROC
  - The LMN by lambda:
      x: value
      y:
        results/${profile}/summary/by_lambda.csv: [sum, product]
      x_label: lambda
      y_label: Mean AUROC
  - The LMN by beta:
      x: value
      y:
        results/${profile}/summary/by_beta.csv: [sum, product]
      x_label: beta
      y_label: Mean AUROC
