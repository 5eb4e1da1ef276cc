# Prometheus rules. docs/runbook.md says what to do about each.
groups:
  - name: nlpaudit
    rules:
      - alert: ExtractionAlert
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"alerts"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: An account is sending nonsense. Run `audit detector status`.
      - alert: AccountsOnWatch
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"watches|group"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An account or a group has gone on watch. Run `audit detector status`.
      - alert: LedgerFailing
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"failed|unsaved|unreadable"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Evidence is not being kept. Run `audit watermark status`.
      - alert: DefenceStopped
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"unscreened|bad_policy|unsigned|unshared|unsynced"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A defence has stopped ({{ $labels.event }}). See the server's log.
      - alert: DefenceWeakened
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"weakly_screened|drift"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The defences no longer fit the model or its traffic ({{ $labels.event }}).
      - alert: WebhookFailing
        expr: sum by (event) (increase(nlpaudit_guard_events_total{event=~"unsent"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook did not take an event.
      - alert: WatermarkOff
        expr: max(nlpaudit_defence{defence="watermark",mode!="on"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Answers are going out without a watermark.
      - alert: CustomerPaysForTheSignature
        expr: max(nlpaudit_accounts_changed_often) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of an account's labels are changed. Run `audit watermark status`.
      - alert: UpstreamFailing
        expr: sum(rate(nlpaudit_upstream_failures_total[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The server behind the proxy is failing.
