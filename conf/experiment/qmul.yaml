kind: regression
data:
  class_path: metaprox.data.QMUL
model:
  backbone: {class_path: metaprox.nn.backbones.Conv3}
trainer:
  max_steps: 100
  log_every_n_steps: 5
