# For `promtool test rules`. In each case the instance "a" is in trouble, and the others are not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: servers that do not answer
    interval: 1m
    input_series:
      - {series: 'up{job="tensord", instance="a"}', values: 1 0x20}
      - {series: 'up{job="tensord", instance="b"}', values: 1 0 0 1x6 0x11}
      - {series: 'up{job="other", instance="c"}', values: 1x21}
    alert_rule_test:
      - {alertname: TensordDown, eval_time: 5m}
      - alertname: TensordDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, severity: warning}
            exp_annotations: {summary: a does not answer Prometheus.}
      - {alertname: TensordAbsent, eval_time: 2m}
      - {alertname: TensordAbsent, eval_time: 9m}
      - alertname: TensordAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No tensord server answers Prometheus.}

  - name: restarts
    interval: 1m
    input_series:
      - {series: 'tensord_received_bytes_total{job="tensord", instance="a"}', values: 9 1 9 1 9 1+1x40}
      - {series: 'tensord_received_bytes_total{job="tensord", instance="b"}', values: 9 1 9 1+1x42}
    alert_rule_test:
      - alertname: TensordRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, severity: warning}
            exp_annotations:
              summary: a has restarted 3 times in 30 minutes.
              description: Look for a lost GPU in its log, and for the kernel's out-of-memory killer.
      - {alertname: TensordRestarting, eval_time: 40m}

  - name: the first internal error and a later one, of a run and of a call
    interval: 1m
    input_series:
      - {series: 'tensord_runs_total{job="tensord", instance="a", code="INTERNAL"}', values: _x5 1x19 2x60}
      - series: 'tensord_requests_total{job="tensord", instance="a", method="PutTensor", code="INTERNAL"}'
        values: _x45 1x19 2x20
      - {series: 'tensord_runs_total{job="tensord", instance="b", code="NOT_FOUND"}', values: _x5 1+1x80}
    alert_rule_test:
      - {alertname: TensordInternalErrors, eval_time: 4m}
      - alertname: TensordInternalErrors
        eval_time: 5m
        exp_alerts: &internal
          - exp_labels: {job: tensord, instance: a, code: INTERNAL, severity: critical}
            exp_annotations:
              summary: a has answered INTERNAL.
              description: Its log has the cause, at the level error.
      - {alertname: TensordInternalErrors, eval_time: 20m}
      - {alertname: TensordInternalErrors, eval_time: 26m, exp_alerts: *internal}
      - {alertname: TensordInternalErrors, eval_time: 40m}
      - {alertname: TensordInternalErrors, eval_time: 45m, exp_alerts: *internal}
      - {alertname: TensordInternalErrors, eval_time: 60m}
      - {alertname: TensordInternalErrors, eval_time: 66m, exp_alerts: *internal}

  - name: overload, which a client's own mistakes and an idle server are not
    interval: 1m
    input_series:
      - {series: 'tensord_runs_total{job="tensord", instance="a", code="OK"}', values: 0+920x20}
      - {series: 'tensord_runs_total{job="tensord", instance="a", code="UNAVAILABLE"}', values: 0+40x20}
      - {series: 'tensord_runs_total{job="tensord", instance="a", code="DEADLINE_EXCEEDED"}', values: 0+40x20}
      - {series: 'tensord_runs_total{job="tensord", instance="b", code="INVALID_ARGUMENT"}', values: 0+960x20}
      - {series: 'tensord_runs_total{job="tensord", instance="b", code="UNAVAILABLE"}', values: 0+40x20}
      - {series: 'tensord_runs_total{job="tensord", instance="c", code="UNAVAILABLE"}', values: 7x20}
    alert_rule_test:
      - {alertname: TensordOverloaded, eval_time: 9m}
      - alertname: TensordOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, severity: critical}
            exp_annotations:
              summary: a refuses or is too late for 8% of runs.
              description: Each refusal names the limit that it met. Raise that, or add replicas.

  - name: a slow queue
    interval: 1m
    input_series:
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="a", device="cpu", le="0.25"}'
        values: 0+980x20
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="a", device="cpu", le="1"}'
        values: 0+1000x20
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="a", device="cpu", le="+Inf"}'
        values: 0+1000x20
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="b", device="cpu", le="0.25"}'
        values: 0+995x20
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="b", device="cpu", le="1"}'
        values: 0+1000x20
      - series: 'tensord_queue_duration_seconds_bucket{job="tensord", instance="b", device="cpu", le="+Inf"}'
        values: 0+1000x20
    alert_rule_test:
      - {alertname: TensordSlowQueue, eval_time: 9m}
      - alertname: TensordSlowQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, device: cpu, severity: warning}
            exp_annotations:
              summary: Over 1% of runs wait more than 250 ms for cpu of a.
              description: The panel "Waiting and running" tells a lack of memory from a busy device.

  - name: memory that stays full, on one device
    interval: 1m
    input_series:
      - {series: 'tensord_memory_used_bytes{job="tensord", instance="a", device="cuda:0"}', values: 92x20}
      - {series: 'tensord_memory_limit_bytes{job="tensord", instance="a", device="cuda:0"}', values: 100x20}
      - {series: 'tensord_memory_used_bytes{job="tensord", instance="a", device="cpu"}', values: 99x9 89 99x9}
      - {series: 'tensord_memory_limit_bytes{job="tensord", instance="a", device="cpu"}', values: 100x20}
    alert_rule_test:
      - alertname: TensordMemoryNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, device: "cuda:0", severity: warning}
            exp_annotations:
              summary: cuda:0 of a holds 92% of its memory limit.
              description: Delete resident tensors, or raise --max-memory or --max-gpu-memory.

  - name: broken models and damaged data
    interval: 1m
    input_series:
      - {series: 'tensord_models{job="tensord", instance="a", state="stale"}', values: 2x10}
      - {series: 'tensord_models{job="tensord", instance="b", state="failed"}', values: "0x10"}
      - {series: 'tensord_models{job="tensord", instance="b", state="loading"}', values: 1x10}
      - {series: 'tensord_durable_damaged{job="tensord", instance="a"}', values: 0 0 1x8}
      - {series: 'tensord_durable_damaged{job="tensord", instance="b"}', values: "0x10"}
    alert_rule_test:
      - {alertname: TensordModelBroken, eval_time: 4m}
      - alertname: TensordModelBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, state: stale, severity: warning}
            exp_annotations:
              summary: "a has stale models: 2."
              description: "`tensorctl models` gives the cause. A stale one serves its old version."
      - alertname: TensordDataDamaged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, severity: critical}
            exp_annotations:
              summary: "a has damaged durable tensors or programs: 1."
              description: Its log names the files. Restore them from a backup, or store the names anew.

  - name: refused tokens
    interval: 1m
    input_series:
      - series: 'tensord_requests_total{job="tensord", instance="a", method="Run", code="UNAUTHENTICATED"}'
        values: 0+45x20
      - series: 'tensord_requests_total{job="tensord", instance="a", method="unknown", code="UNAUTHENTICATED"}'
        values: 0+45x20
      - series: 'tensord_requests_total{job="tensord", instance="b", method="Run", code="UNAUTHENTICATED"}'
        values: 0+45x20
      - series: 'tensord_requests_total{job="tensord", instance="b", method="Run", code="OK"}'
        values: 0+900x20
    alert_rule_test:
      - alertname: TensordTokensRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: tensord, instance: a, severity: warning}
            exp_annotations:
              summary: a refuses 1.5 calls a second for their token.
              description: A client has an old token, or somebody is guessing.
