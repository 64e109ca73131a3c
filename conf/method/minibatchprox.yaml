# Zhou et al. (2019): Reptile with a proximal term in the inner problem.
all:
  model:
    method:
      class_path: metaprox.methods.reptile.Reptile
      init_args: {steps: 8, test_steps: 32, rate: 0.01, lam: 0.1}
classification:
  model:
    method: {init_args: {test_steps: 50, rate: 1.0e-3, adam: true, batch: 10}}
    # The start moves the whole way to the adapted weights at first, and not at all by the end.
    optimizer: sgd
    momentum: 0.0
    lr: 1.0
    schedule: linear
  data: {init_args: {val_tasks: 200}} # each takes 50 steps
sine:
  model:
    method: {init_args: {steps: 4}}
    backbone: {init_args: {final_relu: true}}
    lr: 1.0e-2
    schedule: cosine
  trainer: {max_steps: 15000, val_check_interval: 1000}
sale:
  model:
    method: {init_args: {steps: 4, test_steps: 2}}
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
