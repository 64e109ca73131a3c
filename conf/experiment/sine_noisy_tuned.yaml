extends: sine_tuned
data:
  init_args: {noise: gaussian, tasks_per_step: 64}
model: {lr: 5.0e-3, clip_norm: 1}
trainer: {max_steps: 20000}
