data:
  init_args: {train_ways: 20, train_queries: 10, train_images: 50, tasks_per_step: 1}
model:
  embed_once: true
  backbone: {init_args: {moments: 0.4}}
  method:
    init_args: {prior_weight: 3, scale: 3, learn_lam: true, mirror: true}
