extends: sine_noisy
data:
  init_args: {tasks_per_step: 64, val_tasks: 10000}
model: {lr: 5.0e-3, schedule: cosine, clip_norm: 1}
trainer: {max_steps: 20000, val_check_interval: 3250}
