# Every kind of stage, on scikit-learn's digits. It needs no download and no extra.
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
