# A few nearly singular tasks make up most of the error, so batches are large and gradients clipped.
extends: sine
data:
  init_args: {tasks_per_step: 160, val_tasks: 10000}
model: {lr: 1.0e-2, schedule: cosine, clip_norm: 0.1}
trainer: {max_steps: 13000, val_check_interval: 3250}
