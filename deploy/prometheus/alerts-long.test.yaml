# The cases that span hours or days. Rules are evaluated less often here, to keep the test quick.
rule_files: [alerts.yaml]
evaluation_interval: 15m

tests:
  - name: losses that a restart finds after three hours down alert, and then clear
    interval: 1m
    input_series:
      - {series: 'driftline_skipped_offsets_total{stream="bad", partition="0"}', values: 0x10 stale _x178 500x100}
      - {series: 'driftline_skipped_offsets_total{stream="good", partition="0"}', values: 9x10 stale _x178 9x100}
      - {series: 'driftline_rows_total{stream="bad", partition="0", outcome="evicted"}', values: 0x10 stale _x178 5x100}
      - {series: 'driftline_dead_letters_total{stream="bad", partition="0", reason="invalid"}', values: 0x10 stale _x178 5x100}
      - {series: 'driftline_wrong_times_total{stream="bad", partition="0"}', values: 0x10 stale _x178 3x100}
    alert_rule_test:
      - eval_time: 195m
        alertname: DriftlineInputLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: Retention deleted input of bad before it was read.}
    promql_expr_test:
      - {eval_time: 195m, expr: 'count(ALERTS{stream="bad"})', exp_samples: [{labels: '{}', value: 4}]}
      - {eval_time: 270m, expr: 'count(ALERTS{stream="bad"})', exp_samples: []}

  - name: the flag rate jumps or collapses within an hour, which more traffic does not imitate
    interval: 5m
    input_series:
      - {series: 'driftline_predictions_total{stream="bad", partition="0"}', values: 0+1000x72}
      - {series: 'driftline_flagged_total{stream="bad", partition="0"}', values: 0+10x60 700+100x11}
      - {series: 'driftline_predictions_total{stream="bad-silent", partition="0"}', values: 0+1000x72}
      - {series: 'driftline_flagged_total{stream="bad-silent", partition="0"}', values: 0+10x60 600x11}
      - {series: 'driftline_predictions_total{stream="busy", partition="0"}', values: 0+1000x60 70000+10000x11}
      - {series: 'driftline_flagged_total{stream="busy", partition="0"}', values: 0+10x60 700+100x11}
      - {series: 'driftline_predictions_total{stream="rare", partition="0"}', values: 0+1000x72}
      - {series: 'driftline_flagged_total{stream="rare", partition="0"}', values: 0x60 4x11}
    alert_rule_test:
      - eval_time: 6h
        alertname: DriftlineFlagRateJumped
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, period: hour}
            exp_annotations: {summary: The flag rate of bad in the last hour is over three times or under a third of the usual.}
          - exp_labels: {severity: warning, stream: bad-silent, period: hour}
            exp_annotations: {summary: The flag rate of bad-silent in the last hour is over three times or under a third of the usual.}

  - name: flags go from 3 a day to 41
    interval: 5m
    input_series:
      - {series: 'driftline_predictions_total{stream="bad", partition="0"}', values: 0+10x576}
      - {series: 'driftline_flagged_total{stream="bad", partition="0"}', values: 0+0.0104x288 3+0.142x287}
    alert_rule_test:
      - eval_time: 40h
        alertname: DriftlineFlagRateJumped
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, period: day}
            exp_annotations: {summary: The flag rate of bad in the last day is over three times or under a third of the usual.}
