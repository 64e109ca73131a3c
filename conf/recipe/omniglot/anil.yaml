# MAML's network and outer loop. Steps on the head cost little, and five leave it far from fitted.
data: {init_args: {tasks_per_step: 8, train_queries: 3, augment: false, val_tasks: 500}}
model:
  backbone: {class_path: metaprox.nn.strided.StridedConv4, init_args: {mean: true}}
  method: {init_args: {steps: 20, rate: 0.5}}
  optimizer: muon
  lr: 0.25
  weight_decay: 3.0e-4
  schedule: linear
trainer: {max_steps: 4000, val_check_interval: 1000}
