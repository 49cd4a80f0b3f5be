# Prometheus alert rules for Holdover. Add this file to rule_files.
groups:
  - name: holdover
    rules:
      # "Not up" rather than "down", so that a flapping link does not reset the wait.
      - alert: HoldoverUpstreamDown
        expr: holdover_upstream_state{state="up"} == 0 unless ignoring (state) holdover_upstream_drill == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.kind }} ({{ $labels.name }})"
          description: "Protected tasks run on cached answers, and new ones wait. Run `holdover status` on the node for the cause."

      - alert: HoldoverAnswersOld
        expr: holdover_oldest_answer_age_seconds > 3600
        labels:
          severity: warning
        annotations:
          summary: "A task on {{ $labels.instance }} runs on an answer that is {{ $value | humanizeDuration }} old"
          description: "Changes have not reached it since. `holdover status` names the task."

      - alert: HoldoverLimitNear
        expr: holdover_least_time_left_seconds < 3600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A task on {{ $labels.instance }} reaches its stale limit in {{ $value | humanizeDuration }}"
          description: "The cache then stops answering it. Bring the upstream back, or raise the limit."

      # With Vault up, a short lease is renewed long before it ends.
      - alert: HoldoverCredentialNear
        expr: holdover_least_credential_seconds < 3600 and on (instance) (holdover_upstream_state{kind="vault", state="down"} == 1 or holdover_upstream_failing_queries{kind="vault"} > 0)
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "A credential of a task on {{ $labels.instance }} ends in {{ $value | humanizeDuration }}, and Vault cannot renew it"
          description: "The task keeps running, but its login or certificate stops working. `holdover status` names it."

      - alert: HoldoverCredentialExpired
        expr: holdover_expired_credentials > 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "Allocation {{ $labels.alloc_id }} on {{ $labels.instance }} runs on a {{ $labels.cause }} that has ended"
          description: "Its login or certificate no longer works. `holdover alloc status {{ $labels.alloc_id }}` on the node names it. Bring Vault back."

      - alert: HoldoverTasksExpired
        expr: holdover_tasks{state="expired"} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tasks on {{ $labels.instance }} are past their stale limit"
          description: "They keep their last render and wait, or fail if exit_on_retry_failure is set."

      - alert: HoldoverTasksBlocked
        expr: holdover_tasks{state="blocked"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tasks on {{ $labels.instance }} are blocked until an upstream is back"
          description: "A new task cannot start, and after an agent restart Nomad does not supervise a running one. `holdover alloc status` names the query."

      - alert: HoldoverTasksDenied
        expr: holdover_tasks{state="denied"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tasks on {{ $labels.instance }} are denied something that they read"
          description: "They keep their last render, but could not start again after a reboot. `holdover alloc status` names the query and the cause."

      # With the servers there, a failure is theirs within a second.
      - alert: HoldoverTasksFailed
        expr: holdover_failed_tasks > 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} tasks on {{ $labels.instance }} have failed, and the servers cannot replace them"
          description: "`holdover status` gives the reason, and says whether they are started again."

      - alert: HoldoverSitePeerAway
        expr: holdover_site_peers{state!="live"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} peers of {{ $labels.instance }} are {{ $labels.state }}"
          description: "A silent peer's services stay as they were, and those of one that is gone are hidden. `holdover status` names it."

      - alert: HoldoverCacheNotDurable
        expr: holdover_cache_durable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The cache on {{ $labels.instance }} does not reach the disk"
          description: "An agent restart in an outage would lose answers. Check the disk under data_dir, and the key."

      - alert: HoldoverCacheWritesFailing
        expr: increase(holdover_cache_write_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Writes to the cache on {{ $labels.instance }} have failed"
          description: "The disk under data_dir may be full or failing. The agent's log has the error."

      - alert: HoldoverWarning
        expr: holdover_warnings > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.code }}"
          description: "`holdover status` on the node gives the details and the fix."
