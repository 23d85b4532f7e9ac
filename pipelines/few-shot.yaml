# An embedding for one-shot recognition of handwritten characters, such as Omniglot's.
#
#   dml train pipelines/few-shot.yaml --data characters/ --out runs/few-shot
#   dml evaluate runs/few-shot --data others/ --protocol few-shot --ways 20
#
# Each character has a folder. A turned or mirrored character counts as a new one, so for faces or
# other photos, add --set data.orientations=1.
# Run time: up to 20 minutes on one or two cores, whatever the number of images.
data:
  image_size: 28
  hold_out: identities
  validation: 0.04
  orientations: 8
  augment: {preset: shift, rotate: 15, scale: 0.2, shear: 15}
peers: [resnet20]
loss: cosine
embedding_views: 8
steps: 5500
validate_every: 500
checkpoint_every: 500
