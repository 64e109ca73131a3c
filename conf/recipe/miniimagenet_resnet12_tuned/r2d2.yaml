data:
  init_args: {train_ways: 20, train_queries: 10, train_images: 50, tasks_per_step: 1}
model:
  embed_once: true
  backbone: {init_args: {moments: 0.4}}
  method:
    init_args: {kernel: cosine, lam: 2, scale: 30, learn_lam: true, mirror: true}
  lr: 3.0e-2
