kinds: [regression]
all:
  model:
    method:
      class_path: metaprox.methods.transfer.FeatureTransfer
      init_args: {steps: 100, rate: 0.01}
sine:
  model:
    method: {init_args: {rate: 0.001}}
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
sale:
  model:
    backbone: {init_args: {final_relu: true}}
    schedule: cosine
  trainer: {max_steps: 3000}
