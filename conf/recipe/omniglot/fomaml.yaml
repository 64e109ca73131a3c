# As for MAML.
data: {init_args: {tasks_per_step: 8, train_queries: 3, augment: false, val_tasks: 500}}
model:
  backbone: {class_path: metaprox.nn.strided.StridedConv4, init_args: {mean: true}}
  method: {init_args: {steps: 1, test_steps: 3, rate: 0.4}}
  optimizer: muon
  lr: 0.25
  weight_decay: 3.0e-4
  schedule: linear
trainer: {val_check_interval: 2000}
