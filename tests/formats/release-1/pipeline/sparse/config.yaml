data:
  source: /srv/dml-fixtures/data/shapes
  test: /srv/dml-fixtures/data/shapes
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
    preset: shift
    shift: 0.07
    flip: false
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    erase: 0.0
    mixup: 0.0
peers:
- net: tests.formats.nets:normed
  name: pruned
  init: /srv/dml-fixtures/pipeline/student
  init_only: []
  sparsity: 0.5
  image_size:
  - 12
  - 12
  optimizer:
    learning_rate: 0.003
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
    name: one_cycle
    peak_at: 0.3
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
validate_every: null
checkpoint_every: null
keep_checkpoints: 3
tensorboard:
  histograms_every: null
  profile: null
