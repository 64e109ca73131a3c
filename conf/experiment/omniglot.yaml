kind: classification
data:
  class_path: metaprox.data.Omniglot
  init_args: {ways: 5, shots: 1, tasks_per_step: 4, augment: true}
model:
  backbone: {class_path: metaprox.nn.backbones.Conv4}
  schedule: cosine
trainer:
  max_steps: 10000
