# promtool test rules deploy/prometheus/alerts.test.yaml
# Samples are a minute apart. In each case the stream "bad" must alert, and the others must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an instance stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="driftline", instance="a"}', values: 1x4 0x5}
      - {series: 'up{job="driftline", instance="restarted"}', values: 1x4 0 1x4}
    alert_rule_test:
      - {eval_time: 6m, alertname: DriftlineDown}
      - eval_time: 8m
        alertname: DriftlineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: driftline, instance: a}
            exp_annotations: {summary: Driftline does not answer on a.}
      - eval_time: 20m # no target is left
        alertname: DriftlineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: driftline}
            exp_annotations: {summary: Driftline does not answer.}

  - name: an instance never gets ready
    interval: 1m
    input_series:
      - {series: 'driftline_ready{stream="bad", instance="a"}', values: 0x15}
      - {series: 'driftline_ready{stream="restored", instance="b"}', values: 0x5 1x10}
    alert_rule_test:
      - eval_time: 12m
        alertname: DriftlineNotReady
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad, instance: a}
            exp_annotations: {summary: a is up but is not processing bad.}

  - name: lag grows
    interval: 1m
    input_series:
      - {series: 'driftline_consumer_lag{stream="bad", partition="0", input="labels"}', values: 10000+1000x30}
      - {series: 'driftline_consumer_lag{stream="draining", partition="0", input="labels"}', values: 90000-1000x30}
      - {series: 'driftline_consumer_lag{stream="twice", partition="0", input="labels", instance="a"}', values: 6000x30}
      - {series: 'driftline_consumer_lag{stream="twice", partition="0", input="labels", instance="b"}', values: 6000x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: DriftlineLagging
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad is 30k offsets behind and is not catching up.}

  - name: the model loses to the better baseline
    interval: 1m
    input_series:
      - {series: 'driftline_accuracy{stream="bad", partition="0"}', values: 0.7x40}
      - {series: 'driftline_baseline_accuracy{stream="bad", partition="0", baseline="majority"}', values: 0.5x40}
      - {series: 'driftline_baseline_accuracy{stream="bad", partition="0", baseline="last_label"}', values: 0.8x40}
      - {series: 'driftline_recent_scored{stream="bad", partition="0"}', values: 1000x40}
      - {series: 'driftline_accuracy{stream="good", partition="0"}', values: 0.9x40}
      - {series: 'driftline_baseline_accuracy{stream="good", partition="0", baseline="majority"}', values: 0.8x40}
      - {series: 'driftline_recent_scored{stream="good", partition="0"}', values: 1000x40}
      - {series: 'driftline_accuracy{stream="fraud", partition="0"}', values: 0.95x40}
      - {series: 'driftline_baseline_accuracy{stream="fraud", partition="0", baseline="majority"}', values: 0.99x40}
      - {series: 'driftline_recent_scored{stream="fraud", partition="0"}', values: 1000x40}
      - {series: 'driftline_threshold{stream="fraud", partition="0"}', values: 0.1x40}
      - {series: 'driftline_accuracy{stream="new", partition="0"}', values: 0.5x40}
      - {series: 'driftline_baseline_accuracy{stream="new", partition="0", baseline="majority"}', values: 0.8x40}
      - {series: 'driftline_recent_scored{stream="new", partition="0"}', values: 20x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: DriftlineBelowBaseline
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, partition: "0"}
            exp_annotations: {summary: Partition 0 of bad is less accurate than a trivial rule.}

  - name: a number loses to the mean, and its interval misses
    interval: 1m
    input_series:
      - {series: 'driftline_rmse{stream="bad", partition="0"}', values: 12x40}
      - {series: 'driftline_baseline_rmse{stream="bad", partition="0"}', values: 10x40}
      - {series: 'driftline_coverage{stream="bad", partition="0"}', values: 0.5x40}
      - {series: 'driftline_recent_scored{stream="bad", partition="0"}', values: 1000x40}
      - {series: 'driftline_rmse{stream="mostly-zero", partition="0"}', values: 10.1x40}
      - {series: 'driftline_baseline_rmse{stream="mostly-zero", partition="0"}', values: 10x40}
      - {series: 'driftline_coverage{stream="mostly-zero", partition="0"}', values: 0.98x40}
      - {series: 'driftline_recent_scored{stream="mostly-zero", partition="0"}', values: 1000x40}
      - {series: 'driftline_rmse{stream="new", partition="0"}', values: 12x40}
      - {series: 'driftline_baseline_rmse{stream="new", partition="0"}', values: 10x40}
      - {series: 'driftline_coverage{stream="new", partition="0"}', values: 0.5x40}
      - {series: 'driftline_recent_scored{stream="new", partition="0"}', values: 20x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: DriftlineBelowBaseline
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, partition: "0"}
            exp_annotations: {summary: Partition 0 of bad is less accurate than a trivial rule.}
      - eval_time: 35m
        alertname: DriftlineIntervalTooNarrow
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, partition: "0"}
            exp_annotations: {summary: Only 50% of the labels on partition 0 of bad lie from q10 to q90.}

  - name: drifts are counted once through moves
    interval: 1m
    input_series:
      # Six drifts, of which neither instance saw five.
      - {series: 'driftline_drift_signals_total{stream="bad", partition="0", level="drift", instance="a"}', values: 40x10 43x19 stale}
      - {series: 'driftline_drift_signals_total{stream="bad", partition="0", level="drift", instance="b"}', values: _x31 43x9 46x20}
      # Three drifts, while the partition went from a to b and back.
      - {series: 'driftline_drift_signals_total{stream="moved", partition="0", level="drift", instance="a"}', values: 40x20 stale _x18 43x20}
      - {series: 'driftline_drift_signals_total{stream="moved", partition="0", level="drift", instance="b"}', values: _x20 40x9 43x10 stale}
      - {series: 'driftline_drift_signals_total{stream="wary", partition="0", level="warning"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 60m
        alertname: DriftlineRepeatedDrift
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad has drifted at least five times in an hour.}

  - name: labels stop, or never come
    interval: 1m
    input_series:
      - {series: 'driftline_predictions_total{stream="bad", partition="0"}', values: 0+10x90}
      - {series: 'driftline_labels_total{stream="bad", partition="0", outcome="joined"}', values: 0+10x5 50x85}
      - {series: 'driftline_predictions_total{stream="bad", partition="1"}', values: 0+10x90}
      - {series: 'driftline_predictions_total{stream="good", partition="0"}', values: 0+10x90}
      - {series: 'driftline_labels_total{stream="good", partition="0", outcome="joined"}', values: 0+10x90}
      - {series: 'driftline_predictions_total{stream="idle", partition="0"}', values: 50x90}
      - {series: 'driftline_labels_total{stream="idle", partition="0", outcome="joined"}', values: 50x90}
      - {series: 'driftline_predictions_total{stream="new", partition="0"}', values: 0+10x110}
      - {series: 'driftline_labels_total{stream="new", partition="0", outcome="joined"}', values: 0x110}
      - {series: 'driftline_rows_total{stream="new", partition="0", outcome="expired"}', values: 0x90 10+10x19}
    alert_rule_test:
      - eval_time: 80m
        alertname: DriftlineLabelsStopped
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 'bad is predicting, but has had no label for an hour.'}
    promql_expr_test:
      - eval_time: 105m # its first window has passed
        expr: count(ALERTS{alertname="DriftlineLabelsStopped", alertstate="firing", stream="new"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: labels go unmatched, or pile up
    interval: 1m
    input_series:
      - {series: 'driftline_labels_total{stream="bad", partition="0", outcome="joined"}', values: 0+10x30}
      - {series: 'driftline_labels_total{stream="bad", partition="0", outcome="unmatched"}', values: 0+5x30}
      - {series: 'driftline_labels_total{stream="good", partition="0", outcome="joined"}', values: 0+100x30}
      - {series: 'driftline_labels_total{stream="good", partition="0", outcome="unmatched"}', values: 0+1x30}
      - {series: 'driftline_pending_labels{stream="bad-keys", partition="0"}', values: 0+500x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: DriftlineOrphanLabels
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: Labels of bad are not finding their rows.}
          - exp_labels: {severity: warning, stream: bad-keys}
            exp_annotations: {summary: Labels of bad-keys are not finding their rows.}

  - name: new losses alert, and old ones that move to another instance do not
    interval: 1m
    input_series:
      - {series: 'driftline_rows_total{stream="bad", partition="0", outcome="evicted"}', values: 0x5 1x5}
      - {series: 'driftline_dead_letters_total{stream="bad", partition="0", reason="invalid"}', values: 0x5 1x5}
      - {series: 'driftline_skipped_offsets_total{stream="bad", partition="0"}', values: 0x5 1x5}
      - {series: 'driftline_rows_total{stream="moved", partition="0", outcome="evicted", instance="a"}', values: 9x5 stale}
      - {series: 'driftline_rows_total{stream="moved", partition="0", outcome="evicted", instance="b"}', values: _x5 9x5}
      - {series: 'driftline_dead_letters_total{stream="moved", partition="0", reason="invalid", instance="a"}', values: 9x3 stale}
      - {series: 'driftline_dead_letters_total{stream="moved", partition="0", reason="invalid", instance="b"}', values: _x6 9x4}
      - {series: 'driftline_skipped_offsets_total{stream="moved", partition="0"}', values: 9x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: DriftlineEvictions
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad is dropping rows before their labels can come.}
      - eval_time: 10m
        alertname: DriftlineDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, reason: invalid}
            exp_annotations: {summary: 'bad has messages that it cannot use: invalid.'}
      - eval_time: 10m
        alertname: DriftlineInputLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: Retention deleted input of bad before it was read.}

  - name: messages are dated ahead
    interval: 1m
    input_series:
      - {series: 'driftline_wrong_times_total{stream="bad", partition="0"}', values: 0x5 3x5}
      - {series: 'driftline_wrong_times_total{stream="good", partition="0"}', values: 3x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: DriftlineWrongTimes
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad has messages dated far ahead of the rest.}

  - name: findings that last alert, once for all partitions
    interval: 1m
    input_series:
      - {series: 'driftline_findings{stream="bad", partition="0", kind="no_joins"}', values: 1x20}
      - {series: 'driftline_findings{stream="bad", partition="1", kind="no_joins"}', values: 1x20}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="label_conflicts"}', values: 1x20}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="state_limit"}', values: 1x20}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="state_limit"}', values: 0x17 1x2}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="label_silence"}', values: 1x20}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="label_silence"}', values: 0x17 1x2}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="label_flood"}', values: 0x10 1x1 0x7}
      - {series: 'driftline_findings{stream="recovered", partition="0", kind="label_flood"}', values: 1x1 0x18}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="features_lost"}', values: 1x20}
      - {series: 'driftline_findings{stream="bad", partition="0", kind="entity_missing"}', values: 1x20}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="entity_missing"}', values: 0x17 1x2}
      - {series: 'driftline_input_broken{stream="bad", partition="0", feature="amount", change="scale"}', values: 1x20}
      - {series: 'driftline_input_broken{stream="bad", partition="1", feature="amount", change="scale"}', values: 1x20}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="no_joins"}', values: 0x17 1x2}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="label_conflicts"}', values: 0x17 1x2}
      - {series: 'driftline_findings{stream="brief", partition="0", kind="features_lost"}', values: 0x17 1x2}
      - {series: 'driftline_input_broken{stream="recovered", partition="0", feature="age", change="stuck"}', values: 1x15 stale}
    alert_rule_test:
      - eval_time: 20m
        alertname: DriftlineNothingJoins
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 'bad gets rows and labels, but none join, so it learns nothing.'}
      - eval_time: 20m
        alertname: DriftlineLabelConflicts
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: Many labels of bad contradict an earlier one.}
      - eval_time: 20m
        alertname: DriftlineStateLimit
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 'bad is at --max-state-bytes, and learns from only a share of its rows.'}
      - eval_time: 18m
        alertname: DriftlineLabelSilence
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 'The labels of bad have all but stopped, so it has stopped learning.'}
      - eval_time: 20m
        alertname: DriftlineLabelFlood
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: 'bad gets far more labels than usual. Are they true?'}
      - eval_time: 20m
        alertname: DriftlineFeaturesLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: The rows of bad lack the features that its model was trained on.}
      - eval_time: 20m
        alertname: DriftlineEntityMissing
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 'The rows of bad lack a field of an entity, so they get no history.'}
      - eval_time: 20m
        alertname: DriftlineInputBroken
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, feature: amount, change: scale}
            exp_annotations: {summary: 'The input amount of bad looks broken: scale.'}

  - name: rows arrive empty
    interval: 1m
    input_series:
      - {series: 'driftline_predictions_total{stream="bad", partition="0"}', values: 0+100x20}
      - {series: 'driftline_empty_rows_total{stream="bad", partition="0"}', values: 0+25x20}
      - {series: 'driftline_predictions_total{stream="good", partition="0"}', values: 0+100x20}
      - {series: 'driftline_empty_rows_total{stream="good", partition="0"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: DriftlineEmptyRows
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: 25% of the rows of bad have no usable feature.}

  - name: the trainer is away or behind, and the shared model ages
    interval: 1m
    input_series:
      - {series: 'driftline_trainer{stream="bad", instance="a"}', values: 0x25}
      - {series: 'driftline_trainer{stream="moved", instance="a"}', values: 1x20 0x4}
      - {series: 'driftline_trainer{stream="moved", instance="b"}', values: 0x22 1x2}
      - {series: 'driftline_trainer_lag{stream="bad", instance="a"}', values: 10000+1000x25}
      - {series: 'driftline_trainer_lag{stream="draining", instance="a"}', values: 90000-1000x25}
      - {series: 'driftline_shared_model_age_seconds{stream="bad", instance="a"}', values: 0+60x25}
      - {series: 'driftline_shared_model_age_seconds{stream="good", instance="a"}', values: 2x25}
    alert_rule_test:
      - eval_time: 25m
        alertname: DriftlineNoTrainer
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: No instance is training the shared model of bad.}
      - eval_time: 25m
        alertname: DriftlineTrainerLagging
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: The trainer of bad is 35k offsets behind and is not catching up.}
      - eval_time: 25m
        alertname: DriftlineSharedModelStale
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: The shared model of bad lacks labels that were joined 25m 0s ago.}

  - name: a replica stops answering or following, and a quiet stream's is not stale
    interval: 1m
    input_series:
      - {series: 'up{job="driftline-score", instance="a"}', values: 1x60 0x19}
      - {series: 'up{job="driftline-score", instance="b"}', values: 1x80}
      - {series: 'driftline_score_model_age_seconds{stream="bad", instance="b"}', values: 0+60x80}
      - {series: 'driftline_score_model_version{stream="bad", instance="b"}', values: 1000x80}
      - {series: 'driftline_model_version{stream="bad", partition="0"}', values: 500+10x80}
      - {series: 'driftline_model_version{stream="bad", partition="1"}', values: 500x80}
      - {series: 'driftline_score_model_age_seconds{stream="shared", instance="d"}', values: 0+60x80}
      - {series: 'driftline_score_model_version{stream="shared", instance="d"}', values: 100x80}
      - {series: 'driftline_shared_model_version{stream="shared"}', values: 100x80}
      - {series: 'driftline_model_version{stream="shared", partition="0"}', values: 100x80}
      - {series: 'driftline_model_version{stream="shared", partition="1"}', values: 100x80}
      - {series: 'driftline_score_model_age_seconds{stream="quiet", instance="c"}', values: 0+60x80}
      - {series: 'driftline_score_model_version{stream="quiet", instance="c"}', values: 100x80}
      - {series: 'driftline_model_version{stream="quiet", partition="0"}', values: 100x70 101x9}
    alert_rule_test:
      - eval_time: 80m
        alertname: DriftlineReplicaDown
        exp_alerts:
          - exp_labels: {severity: critical, job: driftline-score, instance: a}
            exp_annotations: {summary: The scoring replica a does not answer.}
      - eval_time: 80m
        alertname: DriftlineReplicaStale
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad, instance: b}
            exp_annotations: {summary: b scores with a model that lacks what bad had learned an hour ago.}
