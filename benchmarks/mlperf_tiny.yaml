# A CIFAR-10 model for MLPerf Tiny's reference limits, 98,496 bytes and an arena of 100 KiB:
#   dml train benchmarks/mlperf_tiny.yaml --data full.npz --out runs/cifar
#   dml export runs/cifar --max-ram 100KiB --out model.tflite
data: {image_size: 96, validation: 0.02, augment: {preset: none, flip: true, crop: 0.6}}
peers:
  - net: mobilenetv3_minimal7_060
    init: imagenet
optimizer:
  name: adamw
  learning_rate: 0.007
  weight_decay: 0.05
  schedule: {name: one_cycle, peak_at: 0.1}
  multipliers: {"stem_*": 0, "stage[12]_*": 0}
select: last
time: 12m
