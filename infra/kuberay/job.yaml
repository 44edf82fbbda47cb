# One training on the cluster of cluster.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cytoray-pgcc
spec:
  entrypoint: cytoray pgcc --recipe large --workers 4 --data s3://cytoray/data --storage s3://cytoray/work
  clusterSelector:
    ray.io/cluster: cytoray
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: registry.example/cytoray:0.1.0
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: cytoray, key: auth_token}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
