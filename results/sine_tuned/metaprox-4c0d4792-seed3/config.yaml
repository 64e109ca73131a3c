experiment: sine_tuned
method: metaprox
seed_everything: 3
init_from: null
data:
  class_path: metaprox.data.Sine
  init_args:
    root: data
    shots: 2
    queries: null
    tasks_per_step: 48
    val_tasks: 10000
    test_tasks: 2000
    workers: 0
    noise: none
    train_functions: 8000
model:
  backbone:
    class_path: metaprox.nn.backbones.MLP
    init_args:
      width: 40
      depth: 2
      final_relu: false
      activation: tanh
  method:
    class_path: metaprox.methods.proximal.Proximal
    init_args:
      loss: square
      kernel: linear
      prior: linear
      lam: 0.1
      learn_lam: true
      prior_weight: 1.0
      scale: 10.0
      centre: none
      mirror: false
      gram_ridge: 0.0
      label_smoothing: 0.0
  optimizer: adam
  lr: 0.02
  backbone_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.0
  schedule: cosine
  halve_every: 2500
  warmup: 500
  clip_norm: 0.1
  compile: null
early_stopping:
  patience: 10
  min_delta: 0.0
pretrain:
  steps: 0
  batch: 128
  lr: 0.1
  weight_decay: 0.0005
  rotation: 0.0
  label_smoothing: 0.0
  cosine_scale: null
  val_check_interval: 1000
wandb:
  mode: disabled
  project: metaprox
  entity: null
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 17000
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: 8500
  check_val_every_n_epoch: null
  num_sanity_val_steps: null
  log_every_n_steps: 50
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
