# Every selector has job="tensord", in just that spelling: the Helm chart narrows it to one release.
groups:
  - name: tensord
    rules:
      - alert: TensordAbsent
        expr: absent(up{job="tensord"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No tensord server answers Prometheus.

      - alert: TensordDown
        expr: up{job="tensord"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: TensordRestarting
        expr: resets(tensord_received_bytes_total{job="tensord"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          description: Look for a lost GPU in its log, and for the kernel's out-of-memory killer.

      # A code's series begins at its first error, which increase() alone would miss. Runs on a
      # stream fail without their call, and a put fails without a run.
      - alert: TensordInternalErrors
        expr: |-
          count without (method) (
            increase(tensord_runs_total{job="tensord", code=~"INTERNAL|DATA_LOSS"}[10m]) > 0
            or increase(tensord_requests_total{job="tensord", code=~"INTERNAL|DATA_LOSS"}[10m]) > 0
            or (
              tensord_runs_total{job="tensord", code=~"INTERNAL|DATA_LOSS"}
              unless tensord_runs_total{job="tensord"} offset 10m
            ) or (
              tensord_requests_total{job="tensord", code=~"INTERNAL|DATA_LOSS"}
              unless tensord_requests_total{job="tensord"} offset 10m
            )
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has answered {{ $labels.code }}."
          description: Its log has the cause, at the level error.

      - alert: TensordOverloaded
        expr: |-
          sum without (code) (
            rate(tensord_runs_total{job="tensord", code=~"UNAVAILABLE|DEADLINE_EXCEEDED"}[5m])
          ) / sum without (code) (rate(tensord_runs_total{job="tensord"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} refuses or is too late for {{ $value | humanizePercentage }} of runs.
          description: Each refusal names the limit that it met. Raise that, or add replicas.

      - alert: TensordSlowQueue
        expr: |-
          histogram_quantile(0.99, rate(tensord_queue_duration_seconds_bucket{job="tensord"}[5m]))
            > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 1% of runs wait more than 250 ms for {{ $labels.device }} of {{ $labels.instance }}.
          description: The panel "Waiting and running" tells a lack of memory from a busy device.

      - alert: TensordMemoryNearlyFull
        expr: |-
          tensord_memory_used_bytes{job="tensord"} / tensord_memory_limit_bytes{job="tensord"} > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.device }} of {{ $labels.instance }} holds {{ $value | humanizePercentage }}
            of its memory limit.
          description: Delete resident tensors, or raise --max-memory or --max-gpu-memory.

      - alert: TensordModelBroken
        expr: tensord_models{job="tensord", state=~"failed|stale"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.state }} models: {{ $value }}."
          description: "`tensorctl models` gives the cause. A stale one serves its old version."

      - alert: TensordDataDamaged
        expr: tensord_durable_damaged{job="tensord"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged durable tensors or programs: {{ $value }}."
          description: Its log names the files. Restore them from a backup, or store the names anew.

      - alert: TensordTokensRefused
        expr: |-
          sum without (method, code) (
            rate(tensord_requests_total{job="tensord", code="UNAUTHENTICATED"}[5m])
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanize }} calls a second for their token."
          description: A client has an old token, or somebody is guessing.
