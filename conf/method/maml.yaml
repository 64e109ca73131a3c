all:
  model:
    method:
      class_path: metaprox.methods.maml.MAML
      init_args: {steps: 5, test_steps: 10, rate: 0.01}
    clip_norm: 10.0
sine:
  model:
    method: {init_args: {steps: 1, test_steps: 20}}
    backbone: {init_args: {final_relu: true}}
    lr: 5.0e-3
    schedule: cosine
  trainer: {max_steps: 15000, val_check_interval: 1000}
sale:
  model:
    method: {init_args: {steps: 1, test_steps: 1}}
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
qmul:
  model:
    method: {init_args: {steps: 1}}
omniglot:
  model:
    method: {init_args: {steps: 1, test_steps: 3, rate: 0.1}}
