# A head, and GPU workers that come and go with the jobs. Needs KubeRay 1.6 or later, the image in your registry,
# and the Secret cytoray-services that docs/cluster.md describes.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cytoray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay draws one, and keeps it in a Secret with the cluster's name.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2 # It says whether a job's request can ever be met.
    idleTimeoutSeconds: 600
    securityContext: &unprivileged
      runAsNonRoot: true
      runAsUser: 1000
      runAsGroup: 1000
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # So that training never starves it.
    template:
      spec:
        containers:
          - name: head
            image: registry.example/cytoray:0.1.0
            securityContext: *unprivileged
            envFrom:
              - secretRef: {name: cytoray-services}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: registry.example/cytoray:0.1.0
              securityContext: *unprivileged
              envFrom:
                - secretRef: {name: cytoray-services}
              resources:
                requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
