kinds: [classification]
all:
  model:
    method:
      class_path: metaprox.methods.proximal.Proximal
      init_args: {loss: hinge, kernel: cosine, prior: zero, lam: 10, gram_ridge: 1, label_smoothing: 0.1} # λ = 1/C
    optimizer: sgd
    lr: 0.1
    weight_decay: 5.0e-4
miniimagenet:
  data:
    init_args: {train_shots: 15, train_queries: 6}
miniimagenet_conv4_tuned:
  data:
    init_args: {train_shots: null, train_queries: 10} # four 5-way tasks: as many images as a 20-way one, and smaller QPs
  model:
    backbone: {init_args: {moments: 0.4}}
    method:
      init_args: {scale: 50, learn_lam: true, mirror: true}
    optimizer: adam
    lr: 3.0e-2
    weight_decay: 0.0
