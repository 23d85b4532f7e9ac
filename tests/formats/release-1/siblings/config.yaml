data:
  source: /srv/dml-fixtures/data/people
  test: null
  unlabelled: null
  validation: 0.3
  seed: null
  hold_out: identities
  template: id*
  orientations: 1
  image_size:
  - 12
  - 12
  channels: 1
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
epochs: null
steps: 10
batch_size: 8
accumulate: 1
sampler:
  name: pairs
seed: 0
embedding: 8
siblings:
  share:
  - bottleneck/*
align: true
optimizer:
  name: sgd
  learning_rate: 0.01
  schedule:
    name: constant
  weight_decay: 4.0e-05
  multipliers: {}
  clip_norm: null
  clip_value: null
  momentum: 0.9
  nesterov: false
loss:
  am:
    weight: 1.0
    scale: learned
    margin: 5.0
  center:
    weight: 0.5
    rho: 0.95
mutual:
  kl:
    weight: 1.0
    ramp_up: 0.0
    combine: mean
    temperature: 1.0
    standardise: false
teachers: []
distill:
  kl:
    weight: 9.0
    ramp_up: 0.0
    combine: mean
    temperature: 4.0
    standardise: false
average: 0.99
precision: float32
baseline: false
validate_every: 10
checkpoint_every: null
keep_checkpoints: 3
tensorboard:
  histograms_every: null
  profile: null
