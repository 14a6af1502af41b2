# promtool test rules deploy/monitoring/alerts_test.yaml
# Each test has a time at which its alert is quiet, and one at which it fires for just the hub or cluster at fault.
rule_files: [alerts.yaml]
tests:
  - name: no hub is scraped
    interval: 1m
    input_series:
      - {series: 'flotilla_leader{namespace="a"}', values: 1x5 stale}
    promql_expr_test:
      - {eval_time: 7m, expr: &FlotillaAbsent 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaAbsent", alertstate="firing"})'}
      - {eval_time: 9m, expr: *FlotillaAbsent, exp_samples: [{value: 1, labels: '{severity="critical"}'}]}

  - name: one of two hubs has no leader
    interval: 1m
    input_series:
      - {series: 'flotilla_leader{namespace="a", pod="0"}', values: 1 0 0x20}
      - {series: 'flotilla_leader{namespace="a", pod="1"}', values: 0 0 1x5 0x20}
      - {series: 'flotilla_leader{namespace="b"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 7m, expr: &FlotillaNoLeader 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaNoLeader", alertstate="firing"})'}
      - {eval_time: 11m, expr: *FlotillaNoLeader, exp_samples: [{value: 1, labels: '{namespace="a", severity="critical"}'}]}

  - name: one of two hubs has stopped answering
    interval: 1m
    input_series:
      - {series: 'flotilla_leader{namespace="a"}', values: 1x5 stale}
      - {series: 'flotilla_leader{namespace="b"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 7m, expr: &FlotillaNoLeader 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaNoLeader", alertstate="firing"})'}
      - {eval_time: 9m, expr: *FlotillaNoLeader, exp_samples: [{value: 1, labels: '{namespace="a", severity="critical"}'}]}

  - name: a cluster stays not Ready
    interval: 1m
    input_series:
      - {series: 'flotilla_cluster_ready{namespace="a", cluster="edge"}', values: 0x5 1 0x20}
      - {series: 'flotilla_cluster_ready{namespace="a", cluster="core"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 15m, expr: &FlotillaClusterNotReady 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaClusterNotReady", alertstate="firing"})'}
      - {eval_time: 18m, expr: *FlotillaClusterNotReady, exp_samples: [{value: 1, labels: '{cluster="edge", namespace="a", severity="warning"}'}]}

  - name: failover is paused
    interval: 1m
    input_series:
      - {series: 'flotilla_evictions_paused{namespace="a"}', values: 0x5 1x20}
    promql_expr_test:
      - {eval_time: 10m, expr: &FlotillaEvictionsPaused 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaEvictionsPaused", alertstate="firing"})'}
      - {eval_time: 12m, expr: *FlotillaEvictionsPaused, exp_samples: [{value: 1, labels: '{namespace="a", severity="critical"}'}]}

  - name: changes begin to take minutes
    interval: 1m
    input_series:
      - {series: 'flotilla_propagation_seconds_bucket{namespace="a", le="60"}', values: 0+10x30 300x40}
      - {series: 'flotilla_propagation_seconds_bucket{namespace="a", le="300"}', values: 0+10x70}
      - {series: 'flotilla_propagation_seconds_bucket{namespace="a", le="+Inf"}', values: 0+10x70}
    promql_expr_test:
      - {eval_time: 40m, expr: &FlotillaPropagationSlow 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaPropagationSlow", alertstate="firing"})'}
      - {eval_time: 55m, expr: *FlotillaPropagationSlow, exp_samples: [{value: 1, labels: '{namespace="a", severity="warning"}'}]}

  - name: a queue grows, apart from that of the members
    interval: 1m
    input_series:
      - {series: 'flotilla_queue_depth{namespace="a", queue="templates"}', values: 0+10x40}
      - {series: 'flotilla_queue_depth{namespace="a", queue="members"}', values: 5000x40}
    promql_expr_test:
      - {eval_time: 20m, expr: &FlotillaQueueBacklog 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaQueueBacklog", alertstate="firing"})'}
      - {eval_time: 30m, expr: *FlotillaQueueBacklog, exp_samples: [{value: 1, labels: '{namespace="a", queue="templates", severity="warning"}'}]}

  - name: repairs go on
    interval: 1m
    input_series:
      - {series: 'flotilla_drift_total{namespace="a", cluster="edge", action="repaired"}', values: 0+1x60}
      - {series: 'flotilla_drift_total{namespace="a", cluster="core", action="reported"}', values: 0+5x60}
    promql_expr_test:
      - {eval_time: 20m, expr: &FlotillaRepeatedDrift 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaRepeatedDrift", alertstate="firing"})'}
      - {eval_time: 40m, expr: *FlotillaRepeatedDrift, exp_samples: [{value: 1, labels: '{cluster="edge", namespace="a", severity="warning"}'}]}

  - name: an object fits nowhere
    interval: 1m
    input_series:
      - {series: 'flotilla_unscheduled_objects{namespace="a"}', values: 1x5 0 1x30}
    promql_expr_test:
      - {eval_time: 20m, expr: &FlotillaObjectsUnscheduled 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaObjectsUnscheduled", alertstate="firing"})'}
      - {eval_time: 25m, expr: *FlotillaObjectsUnscheduled, exp_samples: [{value: 1, labels: '{namespace="a", severity="warning"}'}]}

  - name: an object cannot be rendered
    interval: 1m
    input_series:
      - {series: 'flotilla_held_objects{namespace="a"}', values: 1x5 0 1x30}
    promql_expr_test:
      - {eval_time: 20m, expr: &FlotillaObjectsHeld 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaObjectsHeld", alertstate="firing"})'}
      - {eval_time: 25m, expr: *FlotillaObjectsHeld, exp_samples: [{value: 1, labels: '{namespace="a", severity="warning"}'}]}

  - name: a member refuses an object
    interval: 1m
    input_series:
      - {series: 'flotilla_refused_objects{namespace="a", cluster="edge"}', values: 1x5 0 1x30}
      - {series: 'flotilla_refused_objects{namespace="a", cluster="core"}', values: 0x40}
    promql_expr_test:
      - {eval_time: 20m, expr: &FlotillaObjectsRefused 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaObjectsRefused", alertstate="firing"})'}
      - {eval_time: 25m, expr: *FlotillaObjectsRefused, exp_samples: [{value: 1, labels: '{cluster="edge", namespace="a", severity="warning"}'}]}

  - name: an object cannot be read
    interval: 1m
    input_series:
      - {series: 'flotilla_undecodable_objects{namespace="a"}', values: 0x5 1x30}
    promql_expr_test:
      - {eval_time: 15m, expr: &FlotillaUndecodableObjects 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaUndecodableObjects", alertstate="firing"})'}
      - {eval_time: 17m, expr: *FlotillaUndecodableObjects, exp_samples: [{value: 1, labels: '{namespace="a", severity="warning"}'}]}

  # The clock starts at 0, so 1818000 is three weeks and an hour away.
  - name: one replica's certificate nears its end
    interval: 1m
    input_series:
      - {series: 'flotilla_certificate_expiry_timestamp_seconds{namespace="a", certificate="serving", pod="0"}', values: 1818000x150}
      - {series: 'flotilla_certificate_expiry_timestamp_seconds{namespace="a", certificate="serving", pod="1"}', values: 31536000x150}
    promql_expr_test:
      - {eval_time: 110m, expr: &FlotillaCertificateExpiring 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaCertificateExpiring", alertstate="firing"})'}
      - {eval_time: 130m, expr: *FlotillaCertificateExpiring, exp_samples: [{value: 1, labels: '{certificate="serving", namespace="a", severity="critical"}'}]}

  - name: no replica has seen a renewed certificate of one agent
    interval: 1m
    input_series:
      - {series: 'flotilla_agent_certificate_expiry_timestamp_seconds{namespace="a", cluster="edge", pod="0"}', values: 1818000x150}
      - {series: 'flotilla_agent_certificate_expiry_timestamp_seconds{namespace="a", cluster="core", pod="0"}', values: 1818000x150}
      - {series: 'flotilla_agent_certificate_expiry_timestamp_seconds{namespace="a", cluster="core", pod="1"}', values: 31536000x150}
    promql_expr_test:
      - {eval_time: 110m, expr: &FlotillaAgentCertificateExpiring 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaAgentCertificateExpiring", alertstate="firing"})'}
      - {eval_time: 130m, expr: *FlotillaAgentCertificateExpiring, exp_samples: [{value: 1, labels: '{cluster="edge", namespace="a", severity="warning"}'}]}

  - name: refusals go on, after a single one
    interval: 1m
    input_series:
      - {series: 'flotilla_gateway_refusals_total{namespace="a", limit="connections"}', values: 0 1x29 1+1x30}
    promql_expr_test:
      - {eval_time: 40m, expr: &FlotillaGatewayRefusing 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaGatewayRefusing", alertstate="firing"})'}
      - {eval_time: 50m, expr: *FlotillaGatewayRefusing, exp_samples: [{value: 1, labels: '{limit="connections", namespace="a", severity="warning"}'}]}

  - name: a rollout goes back, another is stuck, and a third only waits for its window
    interval: 1m
    input_series:
      - {series: 'flotilla_rollout_status{namespace="a", rollout="shop/web", reason="RolledBack"}', values: _x10 1x40}
      - {series: 'flotilla_rollout_status{namespace="a", rollout="shop/db", reason="Unreachable"}', values: 1x50}
      - {series: 'flotilla_rollout_status{namespace="a", rollout="shop/till", reason="WaitingForWindow"}', values: 1x50}
    promql_expr_test:
      - {eval_time: 5m, expr: &FlotillaRolloutFailed 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaRolloutFailed", alertstate="firing"})'}
      - {eval_time: 12m, expr: *FlotillaRolloutFailed, exp_samples: [{value: 1, labels: '{namespace="a", rollout="shop/web", severity="warning"}'}]}
      - {eval_time: 29m, expr: &FlotillaRolloutStuck 'count without (alertname, alertstate, job) (ALERTS{alertname="FlotillaRolloutStuck", alertstate="firing"})'}
      - {eval_time: 31m, expr: *FlotillaRolloutStuck, exp_samples: [{value: 1, labels: '{namespace="a", rollout="shop/db", severity="warning"}'}]}
