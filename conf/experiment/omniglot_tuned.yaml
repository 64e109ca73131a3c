# Wide tasks and Muon, alike for every method that solves for a head.
extends: omniglot
data:
  init_args: {train_ways: 20, train_queries: 2, tasks_per_step: 3, augment: true}
model:
  optimizer: muon
  lr: 0.25
  weight_decay: 3.0e-4
  schedule: linear
trainer: {max_steps: 1000, val_check_interval: 250}
