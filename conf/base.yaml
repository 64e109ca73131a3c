# Every run starts from these settings. An experiment, a method, --config files and the command line override them.
seed_everything: 0
trainer:
  accelerator: auto # a GPU for images where there is one; small models are faster on a CPU
  devices: 1
  precision: null # chosen from the hardware
  max_steps: 40000
  val_check_interval: 500
  check_val_every_n_epoch: null
  log_every_n_steps: 50
  logger: false # the CSV log and W&B need no Lightning logger
  enable_model_summary: false
