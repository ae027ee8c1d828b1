apiVersion: v1
kind: Config
current-context: node
contexts:
  - name: node
    context: { cluster: node, user: admin }
clusters:
  - name: node
    cluster:
      server: https://127.0.0.1:6443
      certificate-authority: "@STATE@/ca.crt"
users:
  - name: admin
    user:
      token: "@TOKEN@"
