# Whole-class pretraining on images that grow, sized for two CPU cores.
extends: miniimagenet_resnet12
pretrain:
  steps: 1950
  batch: 256
  optimizer: muon
  lr: 0.2
  schedule: linear
  weight_decay: 1.0e-3
  cosine_scale: 10
  crop: 0.5
  small_size: [24, 32, 48, 64]
  small_until: [0.12, 0.5, 0.87, 1.0]
  val_check_interval: 650
data:
  init_args: {val_tasks: 4000}
model:
  backbone:
    init_args: {pool: 1, drop_rate: 0}
  lr: 3.0e-2
  backbone_lr_factor: 5.0e-4
  schedule: cosine
trainer: {max_steps: 200, val_check_interval: 100}
