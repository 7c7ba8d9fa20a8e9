# The chart replaces each `namespace="restamp-system"` with metrics.alertSelector.
groups:
  - name: restamp
    rules:
      - alert: RestampHasNoLeader
        expr: absent(restamp_leader{namespace="restamp-system"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Nothing is being restarted. Look at restamp's pods, and at its rights on the Lease."}
      - alert: RestampLacksAPermission
        expr: sum(increase(restamp_api_failures_total{namespace="restamp-system", reason="forbidden"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The API server refuses restamp a request. Its log names the verb and the resource to grant."}
      - alert: RestampWatchIsDown
        expr: min by (resource) (restamp_watch_up{namespace="restamp-system"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "restamp cannot watch {{ $labels.resource }}, so restarts are delayed."}
      - alert: RestampWebhookIsFailing
        expr: sum(increase(restamp_admission_duration_seconds_count{namespace="restamp-system", outcome=~"failed|refused"}[10m])) > 3
        labels: {severity: warning}
        annotations: {summary: "Writes are going through unstamped, which can cost a second rollout."}
      - alert: RestampWebhookIsBypassed
        # With the webhook switched off there is no certificate, and every restart is a fallback.
        expr: >-
          sum(increase(restamp_restarts_total{namespace="restamp-system", via="fallback"}[30m])) > 0
          unless max(restamp_certificate_expiry_timestamp_seconds{namespace="restamp-system"}) == 0
        labels: {severity: warning}
        annotations: {summary: "The API server did not call the webhook for a restart. Find the WebhookBypassed Events; only in kube-system are they expected."}
      - alert: RestampRestartsAreFailing
        expr: sum(increase(reloader_reload_executed_total{namespace="restamp-system", success="false"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A restart keeps being refused, so pods stay on old config. The Failed Events have the API server's answer."}
      - alert: RestampCertificateIsExpiring
        expr: (restamp_certificate_expiry_timestamp_seconds{namespace="restamp-system"} > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The webhook's certificate expires within a week and has not been renewed."}
      # These two fire for each workload if the metrics name it, and otherwise once for all. Prometheus renames a
      # workload's namespace to exported_namespace; the alert has it as namespace again, which is what routes go by.
      # The two minutes bridge a change of leader.
      - alert: RestampRestartHasFailed
        expr: >-
          max by (namespace, kind, name) (label_replace(
          max_over_time(restamp_workload_trouble{namespace="restamp-system", trouble=~"failed|stuck"}[2m]),
          "namespace", "$1", "exported_namespace", "(.+)"))
          or on () max(max_over_time(restamp_troubled_workloads{namespace="restamp-system", trouble=~"failed|stuck"}[2m])) > 0
        # Longer than those two minutes, so that a failure which is undone at once raises only the next alert.
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.name }}The restart of {{ $labels.kind }}/{{ $labels.name }} has failed or is stuck. Run
            `restamp explain {{ $labels.kind }}/{{ $labels.name }} -n {{ $labels.namespace }}`.{{ else }}A restart has
            failed or is stuck. Run `restamp status -A`.{{ end }}
      - alert: RestampConfigWasUndone
        expr: >-
          max by (namespace, kind, name) (label_replace(
          max_over_time(restamp_workload_trouble{namespace="restamp-system", trouble="undone"}[2m]),
          "namespace", "$1", "exported_namespace", "(.+)"))
          or on () max(max_over_time(restamp_troubled_workloads{namespace="restamp-system", trouble="undone"}[2m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            restamp has taken bad config back, and its source still needs a revert or a fix. Run
            {{ if $labels.name }}`restamp explain {{ $labels.kind }}/{{ $labels.name }} -n {{ $labels.namespace }}`{{ else }}`restamp status -A`{{ end }}.
      - alert: RestampWorkloadIsStuckOnOldConfig
        expr: max by (state) (restamp_old_config_age_seconds{namespace="restamp-system", state=~"blocked|failed|failing|rolling|stuck"}) > 3600
        labels: {severity: warning}
        annotations: {summary: "A workload has been {{ $labels.state }} for an hour. Run `restamp status -A`."}
      - alert: RestampWorkloadIsLongOnOldConfig
        expr: max by (state) (restamp_old_config_age_seconds{namespace="restamp-system", state=~"held|awaiting-.*|may-be-stale"}) > 7 * 86400
        labels: {severity: info}
        annotations: {summary: "A workload has been {{ $labels.state }} for a week. Run `restamp status -A`."}
