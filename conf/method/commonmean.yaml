# Denevi et al. (2018): MetaProx with no network.
kinds: [regression]
all:
  model:
    backbone: {class_path: metaprox.nn.backbones.Identity}
    method:
      class_path: metaprox.methods.proximal.Proximal
      init_args: {learn_lam: true} # there is no network to absorb λ
