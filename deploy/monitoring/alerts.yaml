# Prometheus alert rules. The labels job and namespace tell hubs apart, so give each hub its own of either.
# The rules on expiry assume certificates that last a year.
groups:
  - name: flotilla
    rules:
      - alert: FlotillaAbsent
        expr: absent(flotilla_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of any hub is scraped."
          description: "Check that `flotilla serve` runs, and its --metrics-bind-address."
      # A hub that has stopped answering counts for a day.
      - alert: FlotillaNoLeader
        expr: max by (job, namespace) (last_over_time(flotilla_leader[1d])) unless max by (job, namespace) (flotilla_leader) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of the hub reconciles."
          description: "Members keep running, but get no change. Read the log of `flotilla serve`, and check its apiserver."
      - alert: FlotillaClusterNotReady
        expr: max by (job, namespace, cluster) (flotilla_cluster_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.cluster }} is not Ready."
          description: "`flotilla doctor {{ $labels.cluster }}` names the hop that fails."
      - alert: FlotillaEvictionsPaused
        expr: max by (job, namespace) (flotilla_evictions_paused) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Most of the fleet is not Ready, so failover is paused."
          description: "The fault is likely in the hub's own network."
      - alert: FlotillaPropagationSlow
        expr: histogram_quantile(0.9, sum by (job, namespace, le) (rate(flotilla_propagation_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of all changes take over a minute to reach a member."
          description: "`flotilla status` shows what waits."
      - alert: FlotillaQueueBacklog
        expr: max by (job, namespace, queue) (flotilla_queue_depth{queue!="members"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hub's queue of {{ $labels.queue }} does not drain."
          description: "Check the latency of the apiserver and of etcd."
      - alert: FlotillaRepeatedDrift
        expr: sum by (job, namespace, cluster) (increase(flotilla_drift_total{action="repaired"}[30m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Something in {{ $labels.cluster }} keeps changing managed objects."
          description: "`flotilla drift -C {{ $labels.cluster }}` names the writer."
      - alert: FlotillaObjectsUnscheduled
        expr: max by (job, namespace) (flotilla_unscheduled_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No cluster fits some objects."
          description: "`flotilla status` lists them as Unscheduled, with the reason."
      - alert: FlotillaObjectsHeld
        expr: max by (job, namespace) (flotilla_held_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hub cannot make the copies of some objects."
          description: "`flotilla status` lists them as Held, with the cause."
      - alert: FlotillaObjectsRefused
        expr: max by (job, namespace, cluster) (flotilla_refused_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.cluster }} does not accept some objects."
          description: "`flotilla status` lists them as Unapplied, with the member's answer."
      - alert: FlotillaUndecodableObjects
        expr: max by (job, namespace) (flotilla_undecodable_objects) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hub skips objects that it cannot read."
          description: "Each has the event DecodeFailed."
      - alert: FlotillaCertificateExpiring
        expr: min by (job, namespace, certificate) (flotilla_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The hub's {{ $labels.certificate }} certificate expires within three weeks."
          description: "Once it has, the hub stops working."
      - alert: FlotillaAgentCertificateExpiring
        expr: max by (job, namespace, cluster) (flotilla_agent_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.cluster }} has not connected with a renewed certificate."
          description: "Once its certificate has expired, the cluster must register again."
      - alert: FlotillaGatewayRefusing
        expr: sum by (job, namespace, limit) (rate(flotilla_gateway_refusals_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gateway keeps refusing requests over its limit on {{ $labels.limit }}."
          description: "The limits are in docs/operations.md."
      - alert: FlotillaRolloutFailed
        expr: max by (job, namespace, rollout) (flotilla_rollout_status{reason=~"RolledBack|Failed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "The latest revision of {{ $labels.rollout }} failed or was undone, so the members do not all run its templates."
          description: "`flotilla rollout status` says what failed, and where."
      - alert: FlotillaRolloutStuck
        expr: max by (job, namespace, rollout) (flotilla_rollout_status{reason=~"Unreachable|StageEmpty|Unschedulable|Invalid"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The rollout {{ $labels.rollout }} cannot go on."
          description: "`flotilla rollout status` says what it waits for."
