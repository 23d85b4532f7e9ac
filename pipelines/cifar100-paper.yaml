# The CIFAR-100 setting of Zhang, Xiang, Hospedales and Lu, "Deep Mutual Learning" (CVPR 2018).
#
#   dml train pipelines/cifar100-paper.yaml --baseline
#
# Run time: about 140,000 steps. At the speed of two CPU cores that is days, so use a GPU.
# The paper reports 68.99% for a ResNet-32 alone, and 71.19% and 70.75% together. This project has
# not reproduced that. Unlike the paper, it holds out a tenth of the training images for validation.
data: {source: cifar100, augment: photo}  # flips, and crops from a 4-pixel reflected border
peers: [resnet32, resnet32]
init: random
epochs: 200
batch_size: 64
optimizer:
  name: sgd
  momentum: 0.9
  nesterov: true
  learning_rate: 0.1
  schedule: {name: step, every: 60, factor: 0.1}
  weight_decay: 5.0e-4  # the usual value for these nets
average: 0
loss: {softmax: {label_smoothing: 0}}
mutual: {kl: {temperature: 1, weight: 1}}
