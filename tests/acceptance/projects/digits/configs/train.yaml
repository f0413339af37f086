defaults: [_self_, {model: logistic}, {data: default}]
report: ${hydra:runtime.output_dir}/metrics.json
hydra:
  run:
    dir: ${oc.env:PROJECT_ROOT}/logs/train
