# What ./dev serve loads. Edit it while the server runs: changes apply at once.
pod-security:
  module: builtin://pod-security
  settings:
    level: baseline
    version: latest
