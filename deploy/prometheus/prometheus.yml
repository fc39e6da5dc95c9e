# List every replica: each reports itself, and a leader also the lag in its own partitions.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: metaq
    static_configs:
      - targets: ["localhost:8120"]
    # For brokers with TLS and users:
    # scheme: https
    # tls_config: { ca_file: /etc/prometheus/metaq-ca.pem }
    # basic_auth: { username: prometheus, password_file: /etc/prometheus/metaq-password }
