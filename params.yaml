# Every knob of the pipeline. docs/pipeline.md lists the optional keys.
# Keep it free of YAML anchors: `dvc exp run -S` would change every alias.

profile: default

profiles:
  # The shipped embeddings: offline, with no model, in minutes.
  default:
    backbones: {siglip-b16: {}}
    datasets:
      dtd-part: {second_encoder: true}
      eurosat: {}
      mnist: {}
      flowers102: {}
      cub-crops: {}
    shipped: true
    source: git
    skip:
    - vilu
    - lmn-as-described
    - lmn-one-default
    - max-logit
    - energy
    - entropy
    - logit-margin
    - probability-margin
    - doctor
    - max-logit-pnorm
    - rel-u
    - icpe-pooled
    - tip-adapter
    - tip-adapter-classifier
    - nearest-neighbours-classifier
    - mcm
    - knn-distance
    - mahalanobis
    - second-opinion-stream
    - shot-classifier-stream
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    - label_smoothing
    - midpoint
    quote: local # for what it skips, and for the CLIP cells
    prompt_tuning:
      datasets:
      - eurosat
      - mnist
      seeds: 1
      epochs: 3
      warm_up_epochs: 1
      visual_test_images: 1000
      nouns_searched: 300
      nouns_kept: 100

  # The same with nothing skipped, and six cells of public CLIP embeddings.
  local:
    backbones: {siglip-b16: {}}
    datasets:
      dtd-part: {second_encoder: true}
      eurosat: {}
      mnist: {}
      flowers102: {}
      cub-crops: {}
    embeddings:
      clip-b32-dtd-coop: {}
      clip-b32-flowers102-coop: {}
      clip-b32-caltech101-coop: {}
      clip-b32-whurs19: {}
      clip-l14-whurs19: {}
      clip-rn50-whurs19: {}
    shipped: true # false starts from pixels, which takes hours
    source: git
    prompt_tuning:
      datasets:
      - eurosat
      - mnist
      seeds: 1
      epochs: 3
      warm_up_epochs: 1
      visual_test_images: 1000
      nouns_searched: 300
      nouns_kept: 100

  # From pixels through real SigLIP, on 940 images that a pip package holds.
  quick:
    backbones: {siglip-b16: {}}
    datasets: {mnist-mini: {second_encoder: false}}
    skip:
    - unknown-classes
    - foreign-images
    - wrong-labels
    precision: fp32 # so that every CPU gives the committed numbers

  # The paper's grid and its full tuning budget. It wants a GPU.
  paper:
    backbones: {clip-b32: {}, clip-l14: {}, siglip-b16: {}}
    datasets:
      dtd: {second_encoder: true}
      flowers102: {second_encoder: true}
      eurosat: {second_encoder: true}
      resisc45: {second_encoder: true}
      mnist: {second_encoder: true}
      cub: {second_encoder: true}
    prompt_tuning: {datasets: [dtd, flowers102, eurosat, resisc45, mnist, cub]}

template: a photo of a {}
shots: # labelled images a class
- 4
- 8
- 16
- 32
- 64
main_shots: 16 # for every table but the shots curve
seeds: 5
resamples: 1000 # of the bootstrap
ece_bins: 20 # in the calibration experiment

# `my-idea: {}` runs src/misd/methods/my_idea.py and gives it a row.
methods:
  zero-shot:
    group: paper
    protocols:
    - standard
    - open-vocabulary
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    - benchmark-templates
  temperature: {group: paper}
  feature-clipping: {group: paper, shots: main}
  vilu:
    protocols:
    - standard
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    group: paper
    shots: main
  sct-loss:
    protocols:
    - standard
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    group: paper
    shots: main
  lmn:
    protocols:
    - standard
    - open-vocabulary
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    - benchmark-templates
    group: paper
    settings: # an empty one is the released one for each dataset
      beta:
      lam:
      epochs:
      learning_rate:
      width:
      fusion:

  fpc-only:
    protocols:
    - standard
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    group: variant
    shots: main
  lmn-as-described:
    protocols:
    - standard
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    group: variant
    shots: main
  lmn-one-default:
    use: lmn
    settings: {per_dataset: false}
    title: LMN, one default
    protocols:
    - standard
    - long-tail
    - absent-classes
    - unknown-classes
    - foreign-images
    - wrong-labels
    group: variant
    shots: main
  distrust-seen: {group: variant, shots: main}

  max-logit: {group: peer, shots: main}
  energy: {group: peer, shots: main}
  entropy: {group: peer, shots: main}
  logit-margin: {group: peer, shots: main}
  probability-margin: {group: peer, shots: main}
  doctor: {group: peer, shots: main}
  max-logit-pnorm: {group: peer, shots: main}
  rel-u: {group: peer, shots: main}
  mcm: {group: peer, shots: main}
  knn-distance: {group: peer, shots: main}
  mahalanobis: {group: peer, shots: main}
  trustvlm: {group: peer, shots: [4]} # and the main count
  trustvlm-dinov2: {group: peer, shots: main}
  icpe: {group: peer, shots: [4]}
  icpe-pooled:
    use: icpe
    settings: {pooled: true}
    title: ICPE, pooled covariance (our variant)
    group: peer
    shots:
    - 4
  linear-probe: {group: peer, shots: [4]}
  linear-probe-classifier: {group: peer, shots: [4]}
  tip-adapter: {group: peer, shots: [4]}
  tip-adapter-classifier: {group: peer, shots: [4]}
  nearest-neighbours: {group: peer, shots: [4]}
  nearest-neighbours-classifier: {group: peer, shots: [4]}

  second-opinion: {group: ours}
  label-free: {group: ours, shots: main}
  shot-classifier: {group: ours, shots: [4]}
  second-opinion-stream: {group: ours}
  shot-classifier-stream: {group: ours}

sensitivity:
  lambdas:
  - 0.005
  - 0.02
  - 0.05
  - 0.15
  - 0.5
  betas:
  - 0.2
  - 0.4
  - 0.6
  - 0.8
  - 0.95
  seeds: 3

label_smoothing: {epsilons: [0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5], seeds: 3}

thresholds:
  targets: # error rates among accepted predictions
  - 0.01
  - 0.05
  - 0.1
  cost_ratios: # the cost of an error, in reviews
  - 1.25
  - 5
  - 20
  delta: 0.1 # the chance that a guarantee may fail
