# Scrapes every node of a Ray cluster that requires a token. Run it on the head:
#
#   prometheus --config.file=deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
#
# The token's path is that in the container of cluster.yaml. Elsewhere, write out the path of
# ~/.ray/auth_token, since Prometheus does not expand a ~.

global:
  scrape_interval: 10s  # as often as Ray collects them

scrape_configs:
  - job_name: ray
    authorization: &token
      type: Bearer  # the default, but Prometheus 2.42 omits it in discovery
      credentials_file: /home/ray/.ray/auth_token
    # Ray's dashboard lists the nodes, as they come and go.
    http_sd_configs:
      - url: http://127.0.0.1:8265/api/prometheus/sd
        authorization: *token
        refresh_interval: 10s
