# For `promtool test rules`. Each series has one sample a minute. Each test says
# which alerts fire at a time, so one that fires by mistake fails it too.
rule_files:
  - ../alerts.yml
evaluation_interval: 15s

tests:
  - name: a healthy node wakes nobody, even with a short lease
    interval: 1m
    input_series:
      - {series: 'holdover_upstream_state{instance="a", kind="vault", name="default", state="up"}', values: 1+0x40}
      - {series: 'holdover_upstream_state{instance="a", kind="vault", name="default", state="down"}', values: 0+0x40}
      - {series: 'holdover_upstream_failing_queries{instance="a", kind="vault", name="default"}', values: 0+0x40}
      - {series: 'holdover_least_credential_seconds{instance="a"}', values: 60+0x40}
      - {series: 'holdover_oldest_answer_age_seconds{instance="a"}', values: 0+0x40}
      - {series: 'holdover_tasks{instance="a", state="fresh"}', values: 3+0x40}
      - {series: 'holdover_tasks{instance="a", state="expired"}', values: 0+0x40}
      - {series: 'holdover_tasks{instance="a", state="blocked"}', values: 0+0x40}
      - {series: 'holdover_tasks{instance="a", state="denied"}', values: 0+0x40}
      - {series: 'holdover_failed_tasks{instance="a"}', values: 0+0x40}
      - {series: 'holdover_site_peers{instance="a", state="live"}', values: 2+0x40}
      - {series: 'holdover_site_peers{instance="a", state="gone"}', values: 0+0x40}
      - {series: 'holdover_cache_durable{instance="a"}', values: 1+0x40}
      - {series: 'holdover_cache_write_failures_total{instance="a"}', values: 2+0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 35m, exp_samples: []}

  - name: an outage alerts after two minutes, and a drill or a blip does not
    interval: 1m
    input_series:
      - {series: 'holdover_upstream_state{instance="cut", kind="nomad", name="default", state="up"}', values: 0 0 0 0 1}
      - {series: 'holdover_upstream_drill{instance="cut", kind="nomad", name="default"}', values: 0+0x4}
      - {series: 'holdover_upstream_state{instance="drill", kind="nomad", name="default", state="up"}', values: 0+0x4}
      - {series: 'holdover_upstream_drill{instance="drill", kind="nomad", name="default"}', values: 1+0x4}
      - {series: 'holdover_upstream_state{instance="blip", kind="nomad", name="default", state="up"}', values: 0 1 0 1 1}
    promql_expr_test:
      - {expr: &firing 'group by (alertname, instance, severity) (ALERTS{alertstate="firing"})', eval_time: 1m45s, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="HoldoverUpstreamDown", instance="cut", severity="warning"}', value: 1}
      - {expr: *firing, eval_time: 4m, exp_samples: []}

  - name: answers grow old, near their limit, and expire
    interval: 1m
    input_series:
      - {series: 'holdover_oldest_answer_age_seconds{instance="a"}', values: 0+60x125}
      - {series: 'holdover_least_time_left_seconds{instance="a"}', values: 7200-60x119 stale}
      - {series: 'holdover_tasks{instance="a", state="expired"}', values: 0+0x119 1+0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h, exp_samples: []}
      - expr: *firing
        eval_time: 1h2m
        exp_samples:
          - {labels: '{alertname="HoldoverAnswersOld", instance="a", severity="warning"}', value: 1}
          - {labels: '{alertname="HoldoverLimitNear", instance="a", severity="critical"}', value: 1}
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="HoldoverAnswersOld", instance="a", severity="warning"}', value: 1}
          - {labels: '{alertname="HoldoverTasksExpired", instance="a", severity="critical"}', value: 1}

  - name: a credential alerts only where Vault is failing, and still does at 0
    interval: 1m
    input_series:
      - {series: 'holdover_least_credential_seconds{instance="sealed"}', values: 120 60 0 0}
      - {series: 'holdover_upstream_state{instance="sealed", kind="vault", name="default", state="down"}', values: 1+0x3}
      - {series: 'holdover_least_credential_seconds{instance="failing"}', values: 600+0x3}
      - {series: 'holdover_upstream_failing_queries{instance="failing", kind="vault", name="default"}', values: 1+0x3}
      - {series: 'holdover_least_credential_seconds{instance="long"}', values: 7200+0x3}
      - {series: 'holdover_upstream_state{instance="long", kind="vault", name="default", state="down"}', values: 1+0x3}
      - {series: 'holdover_least_credential_seconds{instance="consul"}', values: 600+0x3}
      - {series: 'holdover_upstream_state{instance="consul", kind="consul", name="default", state="down"}', values: 1+0x3}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="HoldoverCredentialNear", instance="sealed", severity="critical"}', value: 1}
          - {labels: '{alertname="HoldoverCredentialNear", instance="failing", severity="critical"}', value: 1}

  - name: a denial alerts after a minute with Vault up, and a passing one does not
    interval: 1m
    input_series:
      - {series: 'holdover_upstream_state{instance="revoked", kind="vault", name="default", state="up"}', values: 1+0x3}
      - {series: 'holdover_tasks{instance="revoked", state="denied"}', values: 2 2 2 0}
      - {series: 'holdover_tasks{instance="passing", state="denied"}', values: 1 0 0 0}
    promql_expr_test:
      - {expr: *firing, eval_time: 45s, exp_samples: []}
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="HoldoverTasksDenied", instance="revoked", severity="critical"}', value: 1}
      - {expr: *firing, eval_time: 3m, exp_samples: []}

  - name: a dead login is named, and a sealed Vault pages nobody for a node that has no such credential
    interval: 1m
    input_series:
      - {series: 'holdover_least_credential_seconds{instance="db"}', values: 60 0 0 0}
      - {series: 'holdover_expired_credentials{instance="db", alloc_id="af882d25", cause="lease"}', values: _ 1 1 1}
      - {series: 'holdover_upstream_state{instance="db", kind="vault", name="default", state="down"}', values: 1+0x3}
      - {series: 'holdover_upstream_state{instance="kv", kind="vault", name="default", state="down"}', values: 1+0x3}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="HoldoverCredentialNear", instance="db", severity="critical"}', value: 1}
          - {labels: '{alertname="HoldoverCredentialExpired", instance="db", severity="critical"}', value: 1}
    alert_rule_test:
      - alertname: HoldoverCredentialExpired
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: db, severity: critical, alloc_id: af882d25, cause: lease}
            exp_annotations:
              summary: Allocation af882d25 on db runs on a lease that has ended
              description: Its login or certificate no longer works. `holdover alloc status af882d25` on the node names it. Bring Vault back.

  - name: a failure alerts in seconds, and a blocked task or a missing peer in minutes
    interval: 1m
    input_series:
      - {series: 'holdover_failed_tasks{instance="a"}', values: 1+0x2}
      - {series: 'holdover_tasks{instance="a", state="blocked"}', values: 1+0x2}
      - {series: 'holdover_site_peers{instance="a", state="silent"}', values: 1+0x2}
    promql_expr_test:
      - {expr: *firing, eval_time: 0s, exp_samples: []}
      - expr: *firing
        eval_time: 1m45s
        exp_samples:
          - {labels: '{alertname="HoldoverTasksFailed", instance="a", severity="critical"}', value: 1}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="HoldoverTasksFailed", instance="a", severity="critical"}', value: 1}
          - {labels: '{alertname="HoldoverTasksBlocked", instance="a", severity="critical"}', value: 1}
          - {labels: '{alertname="HoldoverSitePeerAway", instance="a", severity="warning"}', value: 1}

  - name: a disk fails for ten minutes, and a warning stands
    interval: 1m
    input_series:
      - {series: 'holdover_cache_durable{instance="a"}', values: 0+0x9 1+0x20}
      - {series: 'holdover_cache_write_failures_total{instance="a"}', values: 0+1x9 9+0x20}
      - {series: 'holdover_warnings{instance="a", code="no-lost-after"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="HoldoverCacheWritesFailing", instance="a", severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HoldoverCacheWritesFailing", instance="a", severity="warning"}', value: 1}
          - {labels: '{alertname="HoldoverCacheNotDurable", instance="a", severity="warning"}', value: 1}
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="HoldoverWarning", instance="a", severity="info"}', value: 1}

  - name: a page names the node and the time in words
    interval: 1m
    input_series:
      - {series: 'holdover_least_time_left_seconds{instance="shop-7"}', values: 1500+0x1}
    alert_rule_test:
      - alertname: HoldoverLimitNear
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: shop-7, severity: critical}
            exp_annotations:
              summary: A task on shop-7 reaches its stale limit in 25m 0s
              description: The cache then stops answering it. Bring the upstream back, or raise the limit.
