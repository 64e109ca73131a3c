all:
  model:
    method: {class_path: metaprox.methods.proximal.Proximal}
classification:
  model:
    method:
      init_args: {loss: cross_entropy, kernel: cosine, prior: centroid}
sine_tuned:
  model:
    method:
      init_args: {learn_lam: true, lam: 0.1}
sine_noisy_tuned:
  model:
    method:
      init_args: {prior: conditioned, learn_lam: true}
sine_uniform_noise_tuned:
  model:
    method:
      init_args: {prior: refined}
qmul_tuned:
  model:
    method:
      init_args: {kernel: cosine, prior: conditioned, lam: 0.05, learn_lam: true, mirror: true}
miniimagenet_conv4_tuned:
  data: &more_ways
    init_args: {train_ways: 20, train_queries: 10, tasks_per_step: 1}
  model:
    backbone: {init_args: {moments: 0.4}}
    method:
      init_args: {prior: recall, prior_weight: 3, scale: 3, learn_lam: true, mirror: true}
miniimagenet_resnet12_tuned:
  data: *more_ways
  model:
    method:
      init_args: {centre: training, learn_lam: true, mirror: true}
table: # a class means the same in every task, so the prior can know it with no support rows
  data:
    init_args: {min_shots: 0}
  model:
    method:
      init_args: {kernel: linear, prior: linear, learn_lam: true, scale: 1}
images:
  model:
    method:
      init_args: {centre: training, prior_weight: 10, scale: 2, learn_lam: true}
