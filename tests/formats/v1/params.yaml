# Every knob of the pipeline. docs/pipeline.md lists the optional keys.

profiles:
  # Minutes on a laptop. Needs only pip packages and the SigLIP weights.
  quick: &quick
    name: quick
    backbones: {siglip-b16: {}}
    datasets: {mnist-mini: {}}
    embeddings: {}

  # The grid behind the committed results. Hours on two cores.
  local: &local
    name: local
    backbones: {siglip-b16: {}}
    datasets:
      dtd-part: {second_encoder: true}
      eurosat: {}
      mnist: {}
      flowers102: {}
      cub-crops: {}
    embeddings: {clip-b32-dtd-coop: {}} # ready-made, in place of download and embed
    source: git # checksummed files, for the datasets that have both sources
    precision: int16 # for x86 CPUs without bf16; on other hardware, use auto
    prompt_tuning:
      datasets: [eurosat, mnist]
      seeds: 1
      epochs: 3
      warm_up_epochs: 1
      visual_test_images: 1000
      nouns_searched: 300
      nouns_kept: 100

  # The paper's grid and its full tuning budget. It wants a GPU.
  paper: &paper
    name: paper
    backbones: {clip-b32: {}, clip-l14: {}, siglip-b16: {}}
    datasets:
      dtd: {second_encoder: true}
      flowers102: {second_encoder: true}
      eurosat: {second_encoder: true}
      resisc45: {second_encoder: true}
      mnist: {second_encoder: true}
      cub: {second_encoder: true}
    embeddings: {}
    prompt_tuning:
      datasets: [dtd, flowers102, eurosat, resisc45, mnist, cub]

# The switch: *quick, *local or *paper.
run: *quick

template: a photo of a {}
shots: [4, 8, 16, 32, 64] # labelled images a class
main_shots: 16 # for every table but the shots curve
seeds: 5
resamples: 1000 # of the bootstrap
ece_bins: 20 # in the calibration experiment

# `my-idea: {}` runs src/misd/methods/my_idea.py and gives it a row in the tables.
methods:
  zero-shot:
    group: paper
    protocols: &with_templates
      [standard, open-vocabulary, long-tail, absent-classes, benchmark-templates]
  temperature: {group: paper}
  feature-clipping: {group: paper}
  vilu: {group: paper, shots: main, protocols: &closed [standard, long-tail, absent-classes]}
  sct-loss: {group: paper, shots: main, protocols: *closed}
  lmn: {group: paper, protocols: *with_templates}

  fpc-only: {group: variant, protocols: *closed}
  lmn-as-described: {group: variant, shots: main, protocols: *closed}
  lmn-one-default:
    use: lmn
    settings: {per_dataset: false}
    title: LMN, one default
    group: variant
    shots: main
    protocols: *closed
  distrust-seen: {group: variant, shots: main}

  max-logit: &peer {group: peer, shots: main}
  energy: *peer
  entropy: *peer
  logit-margin: *peer
  probability-margin: *peer
  doctor: *peer
  max-logit-pnorm: *peer
  rel-u: *peer
  trustvlm: *peer
  trustvlm-dinov2: *peer
  icpe: *peer
  icpe-pooled:
    use: icpe
    settings: {pooled: true}
    title: ICPE, pooled covariance (our variant)
    group: peer
    shots: main

  second-opinion: {group: ours}
  label-free: {group: ours, shots: main}
  shot-classifier: {group: ours, shots: main}

sensitivity:
  seeds: 3
  lambdas: [0.005, 0.02, 0.05, 0.15, 0.5]
  betas: [0.2, 0.4, 0.6, 0.8, 0.95]

label_smoothing:
  seeds: 3
  epsilons: [0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5]

thresholds:
  targets: [0.01, 0.05, 0.1] # error rates among accepted predictions
  delta: 0.1 # the chance that a guarantee may fail
  cost_ratios: [1.25, 5, 20] # the cost of an error, in reviews
