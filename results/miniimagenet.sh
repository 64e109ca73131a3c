#!/usr/bin/env bash
# Table 4's tuned rows from one start, and then the paper's own mini-ImageNet recipes. Run it again to resume.
# Usage: results/miniimagenet.sh DATA_ROOT [options for every run]
set -euo pipefail
root=$1 options=("${@:2}") runs=runs/miniimagenet

fit() { metaprox fit --run_dir "$runs/$1" --data.root="$root" "${@:2}" ${options[@]+"${options[@]}"}; }

tuned=--experiment=miniimagenet_resnet12_tuned
fit metaprox-1 $tuned
for shots in 1 5; do
    started=($tuned --init_from="$runs/metaprox-1/pretrain" --data.shots=$shots)
    [ $shots = 1 ] || fit "metaprox-$shots" "${started[@]}"
    fit "zero-prior-$shots" "${started[@]}" --model.method.prior=zero
    for method in protonet r2d2 metaoptnet_svm_cos; do
        fit "$method-$shots" "${started[@]}" --method=$method
    done
done

fit paper-conv4 --experiment=miniimagenet_conv4
fit paper-conv4-transductive --experiment=miniimagenet_conv4 --model.method.centre=transductive
fit paper-resnet12 --experiment=miniimagenet_resnet12
