# ID photos against selfies, in the manner of DocFace+ (Shi and Jain 2019): sibling nets that share
# their last layer, trained on pairs with imprinted class weights.
#
#   dml train pipelines/docface.yaml --data people/ --out runs/docface
#   dml evaluate runs/docface --data others/ --protocol verification --template 'id*'
#
# Each person has a folder of aligned face crops, and the ID photos' names start with "id".
# DocFace fine-tunes a net trained on many faces. To do so: --set peers.0.init=runs/faces
# Run time: hours on two CPU cores, so use a GPU. It has been run on made-up images only.
data:
  image_size: 112
  augment: {preset: shift, flip: true}
  template: id*
  hold_out: identities
peers: [sphereface20]
embedding: 0  # the net ends in 512 features of its own
siblings: {share: [fc/*, fc_bn/*]}
loss: {diam: {margin: 5, scale: learned}}
steps: 4000
batch_size: 256
optimizer: {name: sgd, momentum: 0.9, learning_rate: 0.01, schedule: cosine, weight_decay: 5.0e-4}
validate_every: 200
checkpoint_every: 200
