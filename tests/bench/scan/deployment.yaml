apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-NUMBER
  namespace: shop
  labels:
    app.kubernetes.io/name: web-NUMBER
    team: storefront
spec:
  replicas: REPLICAS
  selector:
    matchLabels:
      app.kubernetes.io/name: web-NUMBER
  template:
    metadata:
      labels:
        app.kubernetes.io/name: web-NUMBER
    spec:
      serviceAccountName: web
      containers:
        - name: web
          image: registry.example.com/shop/web:1.NUMBER.0
          ports:
            - name: http
              containerPort: 8080
          env:
            - name: LOG_LEVEL
              value: info
            - name: DATABASE_PASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /ready, port: http}
          volumeMounts:
            - {name: config, mountPath: /etc/web, readOnly: true}
      volumes:
        - name: config
          configMap: {name: web}
