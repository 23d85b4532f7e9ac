data:
  source: /srv/dml-fixtures/cache/arrays/5531eafb3d12908e3b1393aa75feb32c.npz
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
- net: dml.api:given_model
  name: given_model-0
  init: null
  init_only: []
  sparsity: null
  image_size: null
  optimizer: {}
  distill: null
  seed: 0
epochs: null
steps: 8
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
    weight: 2.0
    ramp_up: all
    combine: mean
    temperature: 3.0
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
validate_every: 8
checkpoint_every: null
keep_checkpoints: 3
tensorboard:
  histograms_every: null
  profile: null
