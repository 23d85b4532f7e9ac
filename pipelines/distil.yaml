# From photos to a registered int8 student: fine-tune a pretrained ResNet-18, and distil it.
#
#   dml run pipelines/distil.yaml --data photos/
#
# Run time: about 15 minutes on two cores for 4,000 images.
# If you have more images without labels: --set stages.student.distil.data.unlabelled=more/
data: {source: cifar10, image_size: 32, augment: photo}
stages:
  teacher:
    train:
      epochs: 8
      peers:
        - {net: "hf://timm/resnet18.a1_in1k", name: resnet18, image_size: 64}
      optimizer: {learning_rate: 0.001}
  student:
    distil: {teachers: [teacher], peers: [resnet8], epochs: 30, baseline: true}
  phone:
    export: {model: student, format: tflite, int8: true}
  release:
    register:
      model: phone
      name: student
      gate: {min_accuracy: 0.65, max_latency_ms: 10, max_size_mb: 0.5}
