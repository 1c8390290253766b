global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: driftline
    static_configs:
      - targets: ["driftline:8000"]
  - job_name: driftline-score
    static_configs:
      - targets: ["score:8080"]
