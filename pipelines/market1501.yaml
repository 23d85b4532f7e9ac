# The Market-1501 setting of Zhang, Xiang, Hospedales and Lu, "Deep Mutual Learning" (CVPR 2018),
# as their training script has it.
#
#   dml train pipelines/market1501.yaml --data Market-1501/ --out runs/market
#   dml evaluate runs/market --data Market-1501/ --protocol retrieval
#
# Run time: 200,000 steps, which is days on two CPU cores, so use a GPU. This project has not
# reproduced the paper's figures. Unlike the paper, it holds out 5% of the training identities, and
# keeps the weights that retrieve those best.
data:
  image_size: 224
  augment: {preset: none, flip: true}
  hold_out: identities
  validation: 0.05
peers: [mobilenet_v1, mobilenet_v1]
init: random
steps: 200000
batch_size: 16
optimizer:
  name: adam
  learning_rate: 2.0e-4
  schedule: constant
  beta_1: 0.5
  beta_2: 0.999
  epsilon: 1.0e-8
  weight_decay: 4.0e-5
average: 0.9999
loss: {softmax: {label_smoothing: 0.1}}
mutual: {kl: {temperature: 1, weight: 1, combine: sum}}
validate_every: 5000
checkpoint_every: 5000
