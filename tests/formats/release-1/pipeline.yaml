data: data/shapes
steps: 8
batch_size: 8
stages:
  big:
    train:
      peers:
      - tests.formats.nets:normed
  student:
    distil:
      teachers:
      - big
      peers:
      - tests.formats.nets:normed
  sparse:
    prune:
      model: student
      sparsity: 0.5
  score:
    evaluate:
      model: sparse
  phone:
    export:
      model: sparse
      format: tflite
      int8: true
  field:
    evaluate:
      model: phone
      data: data/shapes
  search:
    evaluate:
      model: big
      protocol: few-shot
      options:
        ways: 2
