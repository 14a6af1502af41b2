# Scrapes every hub that the chart runs in this cluster. Prometheus needs the right to list and watch Pods.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: flotilla
    scrape_interval: 15s
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: "app.kubernetes.io/name=flotilla,app.kubernetes.io/component=serve"}
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
