data:
  init_args: {train_shots: null, train_queries: 10} # four 5-way tasks: as many images as a 20-way one, and smaller QPs
model:
  backbone: {init_args: {moments: 0.4}}
  method:
    init_args: {lam: 1, scale: 15, mirror: true} # from λ = 4 up, 5-shot accuracy is 2 points lower
  optimizer: adam
  lr: 3.0e-2
  weight_decay: 0.0
