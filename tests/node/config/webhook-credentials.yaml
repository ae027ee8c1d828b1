# The API server shows a client certificate to webhooks in the namespace `mtls`, and to no others.
apiVersion: v1
kind: Config
users:
  - name: "*.mtls.svc"
    user:
      client-certificate: "@STATE@/api.crt"
      client-key: "@STATE@/api.key"
