# Values for the chart prometheus-adapter, which then serves the metric that tensord's autoscaler
# reads: the mean wait of a pod's runs over two minutes, and 0 for a pod that has had none.
rules:
  custom:
    - seriesQuery: tensord_queue_duration_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^tensord_queue_duration_seconds_count$
        as: tensord_queue_wait_seconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(tensord_queue_duration_seconds_sum{<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m])), 1e-9)
