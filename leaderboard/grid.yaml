# What `misd leaderboard` runs. docs/leaderboard.md explains it.

# Shipped files, ready-made cells of the catalog, or the paths of other .npz files.
embeddings:
  - clip-b32-dtd-part
  - clip-b32-flowers102
  - clip-b32-eurosat
  - clip-b32-resisc45-part
  - clip-b32-mnist
  - clip-b32-cub-crops
  - clip-b32-caltech101-coop
  - clip-b32-whurs19

shots: [4, 8, 16, 32, 64]
main_shots: 16
seeds: 5
resamples: 1000

# `my-idea: {}` runs that method at every shot count, and under every protocol at the main one.
methods:
  zero-shot:
    group: paper
    protocols: &with_templates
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
    group: paper
    shots: main
    protocols: &no_open_vocabulary
      - standard
      - long-tail
      - absent-classes
      - unknown-classes
      - foreign-images
      - wrong-labels
  sct-loss: {group: paper, shots: main, protocols: *no_open_vocabulary}
  lmn: {group: paper, protocols: *with_templates}
  fpc-only: {group: variant, shots: main, protocols: *no_open_vocabulary}
  lmn-as-described: {group: variant, shots: main, protocols: *no_open_vocabulary}
  lmn-one-default: {use: lmn, settings: {per_dataset: false}, title: 'LMN, one default', group: variant, shots: main, protocols: *no_open_vocabulary}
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
  trustvlm: {group: peer, shots: [4]}
  trustvlm-dinov2: {group: peer, shots: main}
  icpe: {group: peer, shots: [4]}
  icpe-pooled: {use: icpe, settings: {pooled: true}, title: 'ICPE, pooled covariance (our variant)', group: peer, shots: [4]}
  linear-probe: {group: peer, shots: [4]}
  linear-probe-classifier: {group: peer, shots: [4]}
  linear-probe-inner: {group: peer, shots: [4]}
  linear-probe-inner-classifier: {group: peer, shots: [4]}
  gda: {group: peer, shots: [4]}
  gda-classifier: {group: peer, shots: [4]}
  proker: {group: peer, shots: [4]}
  proker-classifier: {group: peer, shots: [4]}
  tip-adapter: {group: peer, shots: [4]}
  tip-adapter-classifier: {group: peer, shots: [4]}
  nearest-neighbours: {group: peer, shots: [4]}
  nearest-neighbours-classifier: {group: peer, shots: [4]}
  second-opinion: {group: ours}
  label-free: {group: ours, shots: main}
  shot-classifier: {group: ours, shots: [4]}
  detector: {group: ours, shots: [4]}
  second-opinion-stream: {group: ours}
  shot-classifier-stream: {group: ours}
