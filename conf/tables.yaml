# The tables of Jiang, Kwok and Zhang (NeurIPS 2021): what `metaprox reproduce` runs, and what `metaprox report` quotes.
# A run belongs to a column if its protocol has all the column's values, and it has the table's backbone, if one is named.
# A row has one published figure a column, as printed, or null where the paper has none. ‡ marks a transductive one.
methods:
  anil: ANIL
  baseline_plus: Baseline++
  bdcspn: BD-CSPN
  commonmean: CommonMean
  deepbdc: DeepBDC
  dkt_rbf: DKT + RBF
  dkt_spectral: DKT + Spectral
  feat: FEAT
  feature_transfer: Feature Transfer
  finetune: Fine-tuning (Baseline)
  fomaml: FOMAML
  imaml: iMAML
  laplacianshot: LaplacianShot
  maml: MAML
  matchingnet: Matching network
  metaoptnet_rr: MetaOptNet-RR
  metaoptnet_svm: MetaOptNet-SVM (linear)
  metaoptnet_svm_cos: MetaOptNet-SVM (cosine)
  metaprox: MetaProx
  metaprox_pool: MetaProx with the pool
  metaprox_svm: MetaProx-SVM
  minibatchprox: Meta-MinibatchProx
  protonet: ProtoNet
  ptmap: PT-MAP
  r2d2: R2D2
  relationnet: Relation network
  reptile: Reptile
  simpleshot: SimpleShot
  tim: TIM
  transductive_finetune: Transductive fine-tuning
  whole_class: whole-class pretraining

data: {CIFARFS: CIFAR-FS, MiniImageNet: mini-ImageNet, TieredImageNet: tiered-ImageNet}

tables:
  1:
    title: Mean square error on Sine and Sale
    seeds: 30
    memory_gb: 0.75 # allowed for each run, when deciding how many fit at once
    note: >-
      The noise is uniform on [0, 1), as in the authors' code, though the paper's text says Gaussian. No predictor can
      beat the Bayes floor in expectation, and none that is affine in the support labels can beat the affine limit.
    columns:
      - {title: Sine 2-shot, experiment: sine, protocol: {data: Sine, shots: 2, queries: 8, noise: none}}
      - {title: Sine 2-shot noisy, experiment: sine_uniform_noise, protocol: {data: Sine, shots: 2, queries: 8, noise: uniform}}
      - {title: Sine 5-shot, experiment: sine, protocol: {data: Sine, shots: 5, queries: 15, noise: none}}
      - {title: Sine 5-shot noisy, experiment: sine_uniform_noise, protocol: {data: Sine, shots: 5, queries: 15, noise: uniform}}
      - {title: Sale 1-shot, experiment: sale, protocol: {data: Sale, shots: 1, queries: 5}}
      - {title: Sale 5-shot, experiment: sale, protocol: {data: Sale, shots: 5, queries: 15}}
    rows:
      commonmean: [4.58 ± 0.07, 4.59 ± 0.07, 4.29 ± 0.06, 4.31 ± 0.06, 0.090 ± 0.001, 0.074 ± 0.001]
      maml: [1.24 ± 0.12, 1.91 ± 0.13, 0.41 ± 0.03, 1.15 ± 0.05, 0.069 ± 0.001, 0.063 ± 0.001]
      imaml: [1.12 ± 0.11, 1.84 ± 0.10, 0.38 ± 0.02, 1.02 ± 0.05, 0.068 ± 0.001, 0.063 ± 0.001]
      minibatchprox: [1.15 ± 0.08, 1.87 ± 0.09, 0.37 ± 0.02, 1.01 ± 0.03, 0.081 ± 0.001, 0.064 ± 0.001]
      metaoptnet_rr: [0.18 ± 0.01, 0.79 ± 0.01, 0.01 ± 0.00, 0.19 ± 0.01, 0.088 ± 0.001, 0.068 ± 0.001]
      metaprox: [0.11 ± 0.01, 0.43 ± 0.01, 0.01 ± 0.00, 0.13 ± 0.01, 0.061 ± 0.001, 0.060 ± 0.001]
  2:
    title: Mean square error on QMUL, 10-shot
    seeds: 30
    memory_gb: 2
    note: >-
      The paper quotes Feature Transfer, MAML and DKT from DKT's authors, who use 5 support points and score those
      too, so these four published rows are not comparable with the rest.
    columns:
      - {title: QMUL in range, experiment: qmul, protocol: {data: QMUL, shots: 10, queries: 9, out_of_range: false}}
      - {title: QMUL out of range, experiment: qmul_out_of_range, protocol: {data: QMUL, shots: 10, queries: 9, out_of_range: true}}
    rows:
      feature_transfer: [0.22 ± 0.03, 0.18 ± 0.01]
      maml: [0.21 ± 0.01, 0.18 ± 0.02]
      dkt_rbf: [0.12 ± 0.04, 0.14 ± 0.03]
      dkt_spectral: [0.10 ± 0.02, 0.11 ± 0.02]
      minibatchprox: [0.171 ± 0.022, 0.193 ± 0.025]
      metaoptnet_rr: [0.021 ± 0.007, 0.039 ± 0.009]
      metaprox: [0.012 ± 0.003, 0.020 ± 0.005]
  3:
    title: Accuracy (%) on 5-way mini-ImageNet with Conv4
    seeds: 1
    memory_gb: 6
    backbone: Conv4
    note: ProtoNet's published score comes from training on more ways.
    columns:
      - title: mini-ImageNet 1-shot, Conv4
        experiment: miniimagenet_conv4
        protocol: {data: MiniImageNet, ways: 5, shots: 1, queries: 15}
      - title: mini-ImageNet 5-shot, Conv4
        experiment: miniimagenet_conv4
        protocol: {data: MiniImageNet, ways: 5, shots: 5, queries: 15}
    rows:
      maml: [48.7 ± 1.8‡, 63.1 ± 0.9‡]
      fomaml: [48.1 ± 1.8‡, 63.2 ± 0.9‡]
      reptile: [50.0 ± 0.3‡, 66.0 ± 0.6‡]
      imaml: [49.0 ± 1.8‡, null]
      minibatchprox: [50.8 ± 0.9‡, 67.4 ± 0.9‡]
      anil: [46.7 ± 0.4‡, 61.5 ± 0.5‡]
      r2d2: [49.5 ± 0.2, 65.4 ± 0.3]
      protonet: [49.4 ± 0.8, 68.2 ± 0.7]
      metaoptnet_svm: [49.8 ± 0.9, 66.9 ± 0.7]
      metaoptnet_svm_cos: [50.1 ± 0.9, 67.2 ± 0.6]
      metaprox: [52.4 ± 1.0‡, 68.8 ± 0.8‡]
  4:
    title: Accuracy (%) on 5-way mini-ImageNet with ResNet-12
    seeds: 1
    memory_gb: 24
    backbone: ResNet12
    note: ProtoNet's published score comes from training on more ways.
    columns:
      - title: mini-ImageNet 1-shot, ResNet-12
        experiment: miniimagenet_resnet12
        protocol: {data: MiniImageNet, ways: 5, shots: 1, queries: 15}
      - title: mini-ImageNet 5-shot, ResNet-12
        experiment: miniimagenet_resnet12
        protocol: {data: MiniImageNet, ways: 5, shots: 5, queries: 15}
    rows:
      fomaml: [57.41 ± 0.71‡, 72.12 ± 0.54‡]
      anil: [59.66 ± 0.68‡, 73.28 ± 0.49‡]
      protonet: [59.25 ± 0.64, 75.60 ± 0.48]
      metaoptnet_svm: [62.31 ± 0.64, 78.21 ± 0.42]
      metaoptnet_svm_cos: [62.75 ± 0.42, 78.68 ± 0.24]
      metaprox: [63.82 ± 0.23‡, 79.12 ± 0.18‡]

# Limits on Sine's mean square error, on its 2,000 default test tasks, from benchmarks/sine_limits.py. No predictor beats the
# posterior mean (the Bayes floor). With the square loss and a fixed prior, none beats the best affine function of the labels.
limits:
  - {protocol: {data: Sine, shots: 2, noise: none}, rows: {Bayes floor: "0"}}
  - {protocol: {data: Sine, shots: 5, noise: none}, rows: {Bayes floor: "0"}}
  - {protocol: {data: Sine, shots: 2, queries: 8, noise: uniform}, rows: {Bayes floor: 0.372 ± 0.029†, Affine limit: 0.397 ± 0.030†}}
  - {protocol: {data: Sine, shots: 5, queries: 15, noise: uniform}, rows: {Bayes floor: 0.121 ± 0.003†, Affine limit: 0.126 ± 0.003†}}
  - {protocol: {data: Sine, shots: 2, queries: 8, noise: gaussian}, rows: {Bayes floor: 0.968 ± 0.055†, Affine limit: 1.01 ± 0.06†}}
  - {protocol: {data: Sine, shots: 5, queries: 15, noise: gaussian}, rows: {Bayes floor: 0.363 ± 0.020†, Affine limit: 0.393 ± 0.020†}}

# What other methods' authors published for benchmarks outside the paper. `transductive` has the scores that use
# statistics of the queries.
benchmarks:
  - title: Omniglot 5-way
    note: &vinyals Accuracy in %, on Vinyals' split.
    columns:
      - {title: 1-shot, protocol: {data: Omniglot, ways: 5, shots: 1, queries: 15}}
      - {title: 5-shot, protocol: {data: Omniglot, ways: 5, shots: 5, queries: 15}}
    rows: {matchingnet: ["98.1", "98.9"], protonet: ["98.8", "99.7"]}
  - title: Omniglot 20-way
    note: *vinyals
    columns:
      - {title: 1-shot, protocol: {data: Omniglot, ways: 20, shots: 1, queries: 15}}
      - {title: 5-shot, protocol: {data: Omniglot, ways: 20, shots: 5, queries: 15}}
    rows: {matchingnet: ["93.8", "98.5"], protonet: ["96.0", "98.9"]}
  - title: Omniglot's random split, 5-way
    note: &random >-
      Accuracy in %. Each paper draws its own 1,200 characters to train on, and trains for far longer. The published
      transductive scores, and Relation network's, use the batch statistics of as many queries as there are shots.
    columns:
      - {title: 1-shot, protocol: {data: Omniglot, split: random, ways: 5, shots: 1, queries: 15}}
      - {title: 5-shot, protocol: {data: Omniglot, split: random, ways: 5, shots: 5, queries: 15}}
    rows: {reptile: ["95.39", "98.90"], relationnet: ["99.6", "99.8"]}
    transductive: {maml: ["98.7", "99.9"], fomaml: ["98.3", "99.2"], imaml: ["99.16", "99.67"], reptile: ["97.68", "99.48"]}
  - title: Omniglot's random split, 20-way
    note: *random
    columns:
      - {title: 1-shot, protocol: {data: Omniglot, split: random, ways: 20, shots: 1, queries: 15}}
      - {title: 5-shot, protocol: {data: Omniglot, split: random, ways: 20, shots: 5, queries: 15}}
    rows: {reptile: ["88.14", "96.65"]}
    transductive: {maml: ["95.8", "98.9"], fomaml: ["89.4", "97.9"], imaml: ["94.46", "98.69"], reptile: ["89.43", "97.12"]}
  - title: CIFAR-FS with Conv4, 5-way
    backbone: Conv4
    note: Accuracy in %. R2D2's published score is with a wider network.
    columns: &cifarfs
      - {title: 1-shot, protocol: {data: CIFARFS, ways: 5, shots: 1, queries: 15}}
      - {title: 5-shot, protocol: {data: CIFARFS, ways: 5, shots: 5, queries: 15}}
    rows:
      protonet: ["55.5", "72.0"]
      r2d2: ["65.3", "79.4"]
  - title: CIFAR-FS with ResNet-12, 5-way
    backbone: ResNet12
    note: Accuracy in %.
    columns: *cifarfs
    rows:
      metaoptnet_svm: ["72.0", "84.2"]
