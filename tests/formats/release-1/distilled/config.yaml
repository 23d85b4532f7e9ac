data:
  source: /srv/dml-fixtures/data/shapes
  test: null
  unlabelled: null
  validation: 0.1
  seed: null
  hold_out: images
  template: null
  orientations: 1
  image_size:
  - 12
  - 12
  channels: 3
  augment:
    preset: none
    shift: 0.0
    flip: false
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    erase: 0.0
    mixup: 0.0
peers:
- net: tests.formats.nets:normed
  name: normed-0
  init: null
  init_only: []
  sparsity: null
  image_size: null
  optimizer: {}
  distill: null
  seed: 0
- net: tests.formats.nets:normed
  name: normed-1
  init: /srv/dml-fixtures/teacher
  init_only:
  - conv2d/*
  sparsity: null
  image_size: null
  optimizer:
    name: rmsprop
    learning_rate: 0.003
    rho: 0.9
    momentum: 0.5
    epsilon: 1.0e-07
    centered: false
  distill: null
  seed: 1
epochs: null
steps: 14
batch_size: 8
accumulate: 1
sampler:
  name: shuffled
seed: 0
embedding: 0
siblings: null
align: false
optimizer:
  name: adam
  learning_rate: 0.01
  schedule:
    name: constant
  weight_decay: 4.0e-05
  multipliers: {}
  clip_norm: null
  clip_value: null
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-07
loss:
  softmax:
    weight: 1.0
    label_smoothing: 0.1
    auxiliary_weight: 0.4
mutual:
  kl:
    weight: 1.0
    ramp_up: 0.0
    combine: mean
    temperature: 1.0
    standardise: false
  hint:
    weight: 1.0
    ramp_up: 0.0
    combine: mean
teachers:
- path: /srv/dml-fixtures/teacher
  name: teacher-0
  net: null
  classes: null
  image_size: null
  normalise: null
  outputs: null
distill:
  kl:
    weight: 9.0
    ramp_up: 0.0
    combine: mean
    temperature: 4.0
    standardise: false
  hint:
    weight: 1.0
    ramp_up: 0.0
    combine: mean
average: 0.99
precision: float32
baseline: true
validate_every: null
checkpoint_every: null
keep_checkpoints: 3
tensorboard:
  histograms_every: null
  profile: null
