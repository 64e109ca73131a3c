all:
  model:
    method:
      class_path: metaprox.methods.dkt.DKT
      init_args: {kernel: rbf}
sine:
  model:
    lr: 5.0e-3
    schedule: cosine
  trainer: {max_steps: 10000, val_check_interval: 1000}
qmul:
  model:
    method: {init_args: {lengthscale: 1.0}}
