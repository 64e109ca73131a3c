data:
  init_args: {train_ways: 20, train_queries: 10, train_images: 50, tasks_per_step: 1}
model:
  embed_once: true
  method:
    init_args: {scale: 5, normalise: true, mirror: true}
