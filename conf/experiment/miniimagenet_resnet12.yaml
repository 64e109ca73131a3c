extends: miniimagenet_conv4
model:
  backbone: {class_path: metaprox.nn.backbones.ResNet12}
