# Prometheus rules. With the Prometheus Operator, these groups are the `spec` of a PrometheusRule.
groups:
  - name: toolmend
    rules:
      - alert: ToolmendEngineFailing
        expr: |
          sum by (model) (rate(toolmend_requests_total{outcome=~"engine_(unreachable|failed|idle|not_known)"}[5m]))
            / sum by (model) (rate(toolmend_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} fail at its engine."
          description: Read the engine's log, and run toolmend doctor.

      - alert: ToolmendCallsLost
        expr: |
          sum by (model) (rate(toolmend_reasks_total{outcome="failed"}[30m]))
            / sum by (model) (rate(toolmend_turns_total{mode="mend"}[30m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has more than 2 failed second attempts for every 100 turns."
          description: See what the model wrote, with --inspect or --record.

      - alert: ToolmendAtCapacity
        expr: |
          sum by (job, instance) (rate(toolmend_requests_total{outcome="too_many_streams"}[5m])) > 0
            or (sum by (job, instance) (rate(process_cpu_seconds_total[5m])) > 0.8
              and on (job, instance) toolmend_open_streams)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses requests, or has nearly used up its core."
          description: Add a replica.
