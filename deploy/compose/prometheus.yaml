global:
  # Grafana's data source has the same interval.
  scrape_interval: 15s

scrape_configs:
  - job_name: cagekit
    authorization:
      credentials_file: /run/secrets/metrics-token
    static_configs:
      - targets: ["cagekit:8700"]
