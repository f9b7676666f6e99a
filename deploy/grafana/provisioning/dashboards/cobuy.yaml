apiVersion: 1
providers:
  - name: cobuy
    type: file
    options:
      path: /etc/grafana/dashboards
