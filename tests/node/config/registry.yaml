version: 0.1
log:
  level: warn
http:
  addr: ":5000"
storage:
  filesystem:
    rootdirectory: "@STATE@/registry"
