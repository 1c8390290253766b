# Each alert has an entry in the runbook: docs/operations.md.
groups:
  - name: driftline
    rules:
      # A partition's counters go on from their full value on whichever instance takes it. Without the
      # instance, each is one unbroken series, in which a move is neither a jump nor a gap.
      - record: partition:driftline_predictions_total:max
        expr: max by (stream, partition) (driftline_predictions_total)
      - record: partition:driftline_labels_total:max
        expr: max by (stream, partition, outcome) (driftline_labels_total)
      - record: partition:driftline_rows_total:max
        expr: max by (stream, partition, outcome) (driftline_rows_total)
      - record: partition:driftline_drift_signals_total:max
        expr: max by (stream, partition, level) (driftline_drift_signals_total)
      - record: partition:driftline_dead_letters_total:max
        expr: max by (stream, partition, reason) (driftline_dead_letters_total)
      - record: partition:driftline_skipped_offsets_total:max
        expr: max by (stream, partition) (driftline_skipped_offsets_total)
      - record: partition:driftline_wrong_times_total:max
        expr: max by (stream, partition) (driftline_wrong_times_total)
      - record: partition:driftline_empty_rows_total:max
        expr: max by (stream, partition) (driftline_empty_rows_total)
      - record: partition:driftline_flagged_total:max
        expr: max by (stream, partition) (driftline_flagged_total)
      - record: stream:driftline_flagged:increase1h
        expr: sum by (stream) (increase(partition:driftline_flagged_total:max[1h]))
      - record: stream:driftline_predictions:increase1h
        expr: sum by (stream) (increase(partition:driftline_predictions_total:max[1h]))
      # Flags in the last hour and day, and how many the rate of the day and the week before would have given.
      - record: stream:driftline_flags:observed
        labels: {period: hour}
        expr: stream:driftline_flagged:increase1h
      - record: stream:driftline_flags:expected
        labels: {period: hour}
        expr: |
          stream:driftline_predictions:increase1h
            * sum_over_time(stream:driftline_flagged:increase1h[1d:1h] offset 1h)
            / (sum_over_time(stream:driftline_predictions:increase1h[1d:1h] offset 1h) >= 1000)
      - record: stream:driftline_flags:observed
        labels: {period: day}
        expr: sum_over_time(stream:driftline_flagged:increase1h[1d:1h])
      - record: stream:driftline_flags:expected
        labels: {period: day}
        expr: |
          sum_over_time(stream:driftline_predictions:increase1h[1d:1h])
            * sum_over_time(stream:driftline_flagged:increase1h[7d:1h] offset 1d)
            / (sum_over_time(stream:driftline_predictions:increase1h[7d:1h] offset 1d) >= 1000)
      - record: stream:driftline_consumer_lag:sum
        expr: sum by (stream) (max by (stream, partition, input) (driftline_consumer_lag))

      - alert: DriftlineDown
        expr: up{job="driftline"} == 0 or absent(up{job="driftline"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Driftline does not answer{{ with $labels.instance }} on {{ . }}{{ end }}.'

      - alert: DriftlineNotReady
        expr: driftline_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is up but is not processing {{ $labels.stream }}.'

      - alert: DriftlineLagging
        expr: stream:driftline_consumer_lag:sum > 10000 and deriv(stream:driftline_consumer_lag:sum[10m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} is {{ $value | humanize }} offsets behind and is not catching up.'

      - alert: DriftlineBelowBaseline
        expr: |
          (max by (stream, partition) (driftline_baseline_accuracy) - max by (stream, partition) (driftline_accuracy) > 0.01
           or max by (stream, partition) (driftline_rmse) > 1.05 * max by (stream, partition) (driftline_baseline_rmse))
          and max by (stream, partition) (driftline_recent_scored) >= 500
          unless max by (stream, partition) (driftline_threshold)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'Partition {{ $labels.partition }} of {{ $labels.stream }} is less accurate than a trivial rule.'

      # Not when it is high: where many labels are equal, such as 0, an interval rightly holds more than 80%.
      - alert: DriftlineIntervalTooNarrow
        expr: |
          max by (stream, partition) (driftline_coverage) < 0.7
          and max by (stream, partition) (driftline_recent_scored) >= 500
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'Only {{ $value | humanizePercentage }} of the labels on partition {{ $labels.partition }} of {{ $labels.stream }} lie from q10 to q90.'

      - alert: DriftlineRepeatedDrift
        expr: max by (stream) (increase(partition:driftline_drift_signals_total:max{level="drift"}[1h])) >= 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} has drifted at least five times in an hour.'

      # Silent while a new stream waits for its first label, until rows expire unlabelled.
      - alert: DriftlineLabelsStopped
        expr: |
          sum by (stream) (increase(partition:driftline_labels_total:max[1h])) == 0
          and sum by (stream) (increase(partition:driftline_predictions_total:max[1h])) > 0
          and (sum by (stream) (partition:driftline_labels_total:max) > 0
               or sum by (stream) (partition:driftline_rows_total:max{outcome=~"expired|defaulted"}) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} is predicting, but has had no label for an hour.'

      # A label is counted as unmatched only after waiting a whole window. The pile-up shows sooner.
      - alert: DriftlineOrphanLabels
        expr: |
          sum by (stream) (increase(partition:driftline_labels_total:max{outcome="unmatched"}[30m]))
            / sum by (stream) (increase(partition:driftline_labels_total:max[30m])) > 0.1
          or sum by (stream) (max by (stream, partition) (driftline_pending_labels)) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Labels of {{ $labels.stream }} are not finding their rows.'

      - alert: DriftlineNothingJoins
        expr: max by (stream) (driftline_findings{kind="no_joins"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} gets rows and labels, but none join, so it learns nothing.'

      - alert: DriftlineLabelConflicts
        expr: max by (stream) (driftline_findings{kind="label_conflicts"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Many labels of {{ $labels.stream }} contradict an earlier one.'

      - alert: DriftlineStateLimit
        expr: max by (stream) (driftline_findings{kind="state_limit"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} is at --max-state-bytes, and learns from only a share of its rows.'

      - alert: DriftlineLabelSilence
        expr: max by (stream) (driftline_findings{kind="label_silence"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The labels of {{ $labels.stream }} have all but stopped, so it has stopped learning.'

      - alert: DriftlineLabelFlood
        expr: max by (stream) (max_over_time(driftline_findings{kind="label_flood"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.stream }} gets far more labels than usual. Are they true?'

      - alert: DriftlineFeaturesLost
        expr: max by (stream) (driftline_findings{kind="features_lost"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The rows of {{ $labels.stream }} lack the features that its model was trained on.'

      - alert: DriftlineEntityMissing
        expr: max by (stream) (driftline_findings{kind="entity_missing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The rows of {{ $labels.stream }} lack a field of an entity, so they get no history.'

      - alert: DriftlineInputBroken
        expr: max by (stream, feature, change) (driftline_input_broken) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The input {{ $labels.feature }} of {{ $labels.stream }} looks broken: {{ $labels.change }}.'

      - alert: DriftlineEmptyRows
        expr: |
          sum by (stream) (increase(partition:driftline_empty_rows_total:max[15m]))
            / sum by (stream) (increase(partition:driftline_predictions_total:max[15m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the rows of {{ $labels.stream }} have no usable feature.'

      # The 10 keeps the chance variation of a few flags from alerting.
      - alert: DriftlineFlagRateJumped
        expr: |
          stream:driftline_flags:observed > 3 * stream:driftline_flags:expected + 10
          or stream:driftline_flags:observed < (stream:driftline_flags:expected - 10) / 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The flag rate of {{ $labels.stream }} in the last {{ $labels.period }} is over three times or under a third of the usual.'

      # The next four count losses. After an outage, increase() has no earlier sample, and misses what the
      # restart found before the first scrape. So they also compare with the last sample before their window.
      - alert: DriftlineWrongTimes
        expr: |
          sum by (stream) (
            increase(partition:driftline_wrong_times_total:max[1h]) > 0
            or partition:driftline_wrong_times_total:max
              - last_over_time(partition:driftline_wrong_times_total:max[3d:5m] offset 1h) > 0)
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} has messages dated far ahead of the rest.'

      - alert: DriftlineEvictions
        expr: |
          sum by (stream) (
            increase(partition:driftline_rows_total:max{outcome="evicted"}[15m]) > 0
            or partition:driftline_rows_total:max{outcome="evicted"}
              - last_over_time(partition:driftline_rows_total:max{outcome="evicted"}[3d:5m] offset 15m) > 0)
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} is dropping rows before their labels can come.'

      - alert: DriftlineDeadLetters
        expr: |
          sum by (stream, reason) (
            increase(partition:driftline_dead_letters_total:max[15m]) > 0
            or partition:driftline_dead_letters_total:max
              - last_over_time(partition:driftline_dead_letters_total:max[3d:5m] offset 15m) > 0)
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} has messages that it cannot use: {{ $labels.reason }}.'

      - alert: DriftlineInputLost
        expr: |
          sum by (stream) (
            increase(partition:driftline_skipped_offsets_total:max[1h]) > 0
            or partition:driftline_skipped_offsets_total:max
              - last_over_time(partition:driftline_skipped_offsets_total:max[15d:5m] offset 1h) > 0)
        labels: {severity: critical}
        annotations:
          summary: 'Retention deleted input of {{ $labels.stream }} before it was read.'

      - alert: DriftlineNoTrainer
        expr: max by (stream) (driftline_trainer) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'No instance is training the shared model of {{ $labels.stream }}.'

      - alert: DriftlineTrainerLagging
        expr: |
          max by (stream) (driftline_trainer_lag) > 10000
          and deriv(max by (stream) (driftline_trainer_lag)[10m:1m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The trainer of {{ $labels.stream }} is {{ $value | humanize }} offsets behind and is not catching up.'

      - alert: DriftlineSharedModelStale
        expr: max by (stream) (driftline_shared_model_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The shared model of {{ $labels.stream }} lacks labels that were joined {{ $value | humanizeDuration }} ago.'

      - alert: DriftlineReplicaDown
        expr: up{job="driftline-score"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The scoring replica {{ $labels.instance }} does not answer.'

      # Age alone also grows on a stream that has nothing new to publish. A replica adds up its models' versions.
      - alert: DriftlineReplicaStale
        expr: |
          driftline_score_model_age_seconds > 3600
          and driftline_score_model_version < on (stream) group_left () (
            max by (stream) (driftline_shared_model_version offset 1h)
            or sum by (stream) (max by (stream, partition) (driftline_model_version offset 1h)))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} scores with a model that lacks what {{ $labels.stream }} had learned an hour ago.'
