all:
  model:
    method:
      class_path: metaprox.methods.anil.ANIL
      init_args: {steps: 5, rate: 0.1}
    clip_norm: 10.0
regression:
  model:
    method: {init_args: {rate: 0.01, test_steps: 10}}
sine:
  model:
    backbone: {init_args: {final_relu: true}}
    lr: 5.0e-3
    schedule: cosine
  trainer: {max_steps: 10000, val_check_interval: 1000}
sale:
  model:
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
