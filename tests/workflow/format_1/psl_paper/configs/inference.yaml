# Options; docs/bundles.md lists more. `initialize` checks them, and fills in `bundle_root` and `job`.
dataset_dir: null
output_dir: null
strength: null # 0 to 1; the model's own default if null
device: auto
bundle_root: null
job: null

spec: {_target_: monai_psl.models.parse_metadata, metadata: "@_meta_"}
network_def: $@spec.build_network()
network: $@job.load_weights(@network_def)
dataset: $@job.scans
inferer: {_target_: monai_psl.engines.ScanInferer, spec: "@spec", strength: "@strength", precision: $@job.precision}
evaluator: {_target_: monai_psl.engines.ScanEvaluator, job: "@job", dataset: "@dataset", network: "@network", inferer: "@inferer"}

initialize: [{_target_: monai_psl.workflow.initialize}]
run: [{_target_: monai_psl.workflow.run, engine_id: evaluator}]
inference: "%run"
