apiVersion: 1
providers:
  - name: cagekit
    type: file
    options:
      path: /etc/grafana/boards
