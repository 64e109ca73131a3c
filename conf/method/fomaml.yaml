all:
  model:
    method:
      class_path: metaprox.methods.maml.MAML
      init_args: {steps: 5, test_steps: 10, rate: 0.01, first_order: true}
    clip_norm: 10.0
sine:
  model:
    method: {init_args: {test_steps: 20}}
    backbone: {init_args: {final_relu: true}}
    lr: 5.0e-3
    schedule: cosine
  trainer: {max_steps: 10000, val_check_interval: 1000}
sale:
  model:
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
omniglot:
  model:
    method: {init_args: {rate: 0.1}}
