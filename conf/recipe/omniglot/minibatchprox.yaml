# As for Reptile: its authors give no settings for Omniglot.
data: {init_args: {tasks_per_step: 5, train_shots: 1, train_queries: 9, augment: false, val_tasks: 500}}
model:
  backbone: {class_path: metaprox.nn.strided.StridedConv4}
  method: {init_args: {steps: 5, rate: 3.0e-3}}
trainer: {max_steps: 40000, val_check_interval: 8000}
