# Sample rules for Prometheus. docs/dashboard.md describes the metrics.
groups:
  - name: mlyard
    rules:
      - alert: MlyardControllerDown
        expr: absent(mlyard_leader == 1)
        for: 5m
        annotations: {summary: "No run can start, stop or be recorded"}
      - alert: MlyardControllerFailing
        expr: rate(mlyard_pass_failures_total[5m]) > 0
        for: 15m
        annotations: {summary: "Passes over {{ $labels.loop }} keep failing; see the controller's log"}
      - alert: MlyardRunFailed
        expr: mlyard_run_phase{phase="Failed"}
        annotations: {summary: "{{ $labels.name }} has failed on stack {{ $labels.stack }}"}
      - alert: MlyardRunRestarting
        expr: delta(mlyard_run_restarts[1h]) > 3
        annotations: {summary: "{{ $labels.name }} keeps restarting on stack {{ $labels.stack }}"}
      - alert: MlyardGpusMissing
        expr: mlyard_pool_gpus{state="healthy"} < ignoring(state) mlyard_pool_gpus{state="declared"}
        for: 15m
        annotations: {summary: "Pool {{ $labels.pool }} has lost GPUs; run mlyard doctor"}
      - alert: MlyardQueueStalled
        expr: mlyard_queue_length > 0 and on(pool) sum by(pool) (mlyard_pool_gpus{state="used"}) == 0
        for: 30m
        annotations: {summary: "Jobs wait for pool {{ $labels.pool }}, and none of its GPUs is in use"}
      - alert: MlyardBranchNotDeployed
        expr: mlyard_source_in_sync == 0 or mlyard_source_update_failing == 1 or mlyard_source_fetch_failing == 1
        for: 30m
        annotations: {summary: "Stack {{ $labels.stack }} is not following its branch; run mlyard updates"}
