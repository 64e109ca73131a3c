kind: regression
data:
  class_path: metaprox.data.Sale
model:
  backbone: {class_path: metaprox.nn.backbones.MLP}
