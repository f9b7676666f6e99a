global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The rules and the dashboard expect this job name. List every cobuy service, whatever its roles.
  - job_name: cobuy
    static_configs:
      - targets: ["cobuy:8700"]
