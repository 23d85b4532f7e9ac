# From training to a registered int8 file, on scikit-learn's digits. It needs no download.
#
#   dml run pipelines/digits.yaml
#
# Run time: about two minutes on two cores.
data: digits
epochs: 10
stages:
  teachers:
    train: {peers: [resnet20, inception]}
  student:
    distil: {teachers: ["teachers:all"], peers: [resnet8], baseline: true}
  sparse:
    prune: {model: student, sparsity: 0.7, epochs: 5}
  phone:
    export: {model: sparse, format: tflite, int8: true}
  score:
    evaluate: {model: phone}
  release:
    register: {model: phone, name: digits, gate: {min_accuracy: 0.9, max_size_mb: 0.5}}
