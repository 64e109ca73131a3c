all:
  model:
    method:
      class_path: metaprox.methods.imaml.IMAML
      init_args: {steps: 16, rate: 0.1, lam: 2.0, cg_steps: 5}
    clip_norm: 10.0
regression:
  model:
    method: {init_args: {steps: 8, test_steps: 32, rate: 0.01, lam: 5.0, cg_steps: 3}}
sine:
  model:
    backbone: {init_args: {final_relu: true}}
    lr: 5.0e-3
    schedule: cosine
  trainer: {max_steps: 8000, val_check_interval: 1000}
sale:
  model:
    method: {init_args: {test_steps: 8}}
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
miniimagenet:
  model:
    method: {init_args: {steps: 10, rate: 0.01, lam: 0.5}}
omniglot:
  model:
    method: {init_args: {steps: 8, lam: 0.25}}
