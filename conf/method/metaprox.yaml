all:
  model:
    method: {class_path: metaprox.methods.proximal.Proximal}
classification:
  model:
    method:
      init_args: {loss: cross_entropy, kernel: cosine, prior: centroid}
