# Whole-class pretraining, then meta-training. These settings are a starting point, not yet chosen on validation.
extends: miniimagenet_resnet12
pretrain: {steps: 24000, batch: 256, lr: 0.15, rotation: 1.0, val_check_interval: 2000}
model:
  backbone:
    init_args: {pool: 1, drop_steps: 20000}
  lr: 3.0e-3
  backbone_lr_factor: 0.002
  schedule: cosine
trainer: {max_steps: 400, val_check_interval: 100}
