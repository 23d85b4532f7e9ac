# Each transfer loss from one teacher, side by side. All students start from the same weights and
# see the same batches, and the teacher runs once for all of them.
#
#   dml train pipelines/methods.yaml --data photos/ --teacher runs/big
#
# Run time: about 18 minutes on one core, for 4,000 images of 32x32 and a ResNet-18 at 64x64.
data: {augment: photo}
epochs: 12
mutual: {}
peers:
  - {net: resnet8, seed: 0, name: alone, distill: {}}
  - {net: resnet8, seed: 0, name: kl, distill: kl}
  - {net: resnet8, seed: 0, name: standardised, distill: {kl: {standardise: true}}}
  - {net: resnet8, seed: 0, name: dkd, distill: dkd}
  - {net: resnet8, seed: 0, name: dist, distill: dist}
  - {net: resnet8, seed: 0, name: rkd, distill: rkd}
  - {net: resnet8, seed: 0, name: hint, distill: hint}
  - {net: resnet8, seed: 0, name: attention, distill: attention}
  - {net: resnet8, seed: 0, name: embedding, distill: embedding}
  - {net: resnet8, seed: 0, name: crd, distill: crd}
  - {net: resnet8, seed: 0, name: review_kd, distill: review_kd}
