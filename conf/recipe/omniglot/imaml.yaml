# The outer loop is MAML's. A few long inner steps under a weak penalty cost far less than the authors' 16 short ones.
data: {init_args: {tasks_per_step: 8, train_queries: 4, augment: false, val_tasks: 500}}
model:
  backbone: {class_path: metaprox.nn.strided.StridedConv4, init_args: {mean: true}}
  method: {init_args: {steps: 3, rate: 0.3, lam: 0.25, cg_steps: 2}}
  optimizer: muon
  lr: 0.25
  weight_decay: 3.0e-4
  schedule: linear
trainer: {val_check_interval: 2000}
