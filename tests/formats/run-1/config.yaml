data:
  source: digits
  test: null
  unlabelled: null
  validation: 0.1
  hold_out: images
  template: null
  orientations: 1
  image_size:
  - 8
  - 8
  channels: 1
  augment:
    preset: shift
    shift: 0.07
    flip: false
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    erase: 0.0
    mixup: 0.0
peers:
- net: tests.tiny:plain
  name: plain-0
  init: null
  init_only: []
  sparsity: null
  image_size: null
  optimizer: {}
  distill: null
  seed: 0
- net: tests.tiny:normed
  name: normed-1
  init: null
  init_only: []
  sparsity: null
  image_size: null
  optimizer: {}
  distill: null
  seed: 1
epochs: null
steps: 6
batch_size: 64
accumulate: 1
sampler:
  name: shuffled
seed: 0
embedding: 8
siblings: null
align: false
optimizer:
  name: sgd
  learning_rate: 0.01
  schedule:
    name: one_cycle
    peak_at: 0.3
  weight_decay: 4.0e-05
  multipliers: {}
  clip_norm: null
  clip_value: null
  momentum: 0.9
  nesterov: false
loss:
  am:
    weight: 1.0
    scale: 16.0
    margin: 5.0
  center:
    weight: 0.005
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
validate_every: null
checkpoint_every: 3
keep_checkpoints: 3
tensorboard:
  histograms_every: null
  profile: null
