kind: regression
data:
  class_path: metaprox.data.Sine
model:
  backbone: {class_path: metaprox.nn.backbones.MLP}
