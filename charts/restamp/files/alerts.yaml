groups:
  - name: restamp
    rules:
      - alert: RestampHasNoLeader
        expr: absent(restamp_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Nothing is being restarted. Look at restamp's pods, and at its rights on the Lease."}
      - alert: RestampLacksAPermission
        expr: sum(increase(restamp_api_failures_total{reason="forbidden"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The API server refuses restamp a request. Its log names the verb and the resource to grant."}
      - alert: RestampWatchIsDown
        expr: min by (resource) (restamp_watch_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "restamp cannot watch {{ $labels.resource }}, so restarts are delayed."}
      - alert: RestampWebhookIsFailing
        expr: sum(increase(restamp_admission_duration_seconds_count{outcome=~"failed|refused"}[10m])) > 3
        labels: {severity: warning}
        annotations: {summary: "Writes are going through unstamped, which can cost a second rollout."}
      - alert: RestampCertificateIsExpiring
        expr: (restamp_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The webhook's certificate expires within a week and has not been renewed."}
      - alert: RestampWorkloadIsStuckOnOldConfig
        expr: max by (state) (restamp_old_config_age_seconds{state=~"blocked|failed|rolling"}) > 3600
        labels: {severity: warning}
        annotations: {summary: "A workload has been {{ $labels.state }} for an hour. Run `restamp status -A`."}
      - alert: RestampWorkloadIsLongOnOldConfig
        expr: max by (state) (restamp_old_config_age_seconds{state=~"held|awaiting-.*"}) > 7 * 86400
        labels: {severity: info}
        annotations: {summary: "A workload has been {{ $labels.state }} for a week. Run `restamp status -A`."}
