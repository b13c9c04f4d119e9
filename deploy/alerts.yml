# Prometheus alert rules, for a scrape job named iac-control.
groups:
  - name: iac-control
    rules:
      - alert: LoopDown
        expr: up{job="iac-control"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The loop does not answer. The base controller should have the plant."}
      - alert: ControlShed
        expr: iac_mode{mode="shed"} == 1
        labels: {severity: critical}
        annotations: {summary: "Control was shed. Find the reason with `iac-control loop status`, then arm."}
      - alert: ControlEnded
        expr: iac_mode{mode="advisory"} == 1 and on(instance) iac_mode{mode="control"} offset 15m == 1
        labels: {severity: warning}
        annotations: {summary: "The loop only advises now, after a restart or a disarm."}
      - alert: LoopUnhealthy
        expr: iac_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Cycles are not being solved, written or journalled. See /health."}
      - alert: DeadlinesMissed
        expr: >-
          increase(iac_missed_deadlines_total[1h])
          > 0.01 * sum without(status) (increase(iac_cycles_total[1h]))
        labels: {severity: warning}
        annotations: {summary: "More than 1% of cycles were late in the last hour."}
      - alert: MeasurementRejected
        expr: increase(iac_rejected_total[1h]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.name }} keeps failing its checks."}
      - alert: PlantDrifted
        expr: iac_drift_alarm == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.name }} is beyond what training saw. Evaluate on the journal."}
      - alert: JournalDiskNearlyFull
        expr: iac_journal_disk_alarm == 1
        labels: {severity: warning}
        annotations: {summary: "The journal's disk has room for less than a week. Move old files away."}
      - alert: JournalNotWritten
        expr: iac_journal_backlog > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Cycles wait in memory. Free some disk space before any restart."}
