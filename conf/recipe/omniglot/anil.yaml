# As for MAML. Five steps leave the head far from fitted, and longer ones diverge as the features grow.
data: {init_args: {tasks_per_step: 8, train_queries: 3, augment: false, val_tasks: 500}}
model:
  backbone: {class_path: metaprox.nn.strided.StridedConv4, init_args: {mean: true}}
  method: {init_args: {steps: 50, rate: 0.1}}
  optimizer: muon
  lr: 0.15
  weight_decay: 3.0e-4
  schedule: linear
trainer: {max_steps: 3000, val_check_interval: 750}
