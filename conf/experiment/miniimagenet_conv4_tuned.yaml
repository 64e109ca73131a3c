# Whole-class pretraining, then meta-training. These settings are a starting point, not yet chosen on validation.
extends: miniimagenet_conv4
pretrain: {steps: 24000, batch: 128, lr: 0.1, weight_decay: 1.0e-3, val_check_interval: 2000}
model:
  lr: 3.0e-3
  backbone_lr_factor: 0.3
  schedule: cosine
trainer: {max_steps: 5000, val_check_interval: 500}
