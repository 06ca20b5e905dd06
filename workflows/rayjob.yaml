# A RayJob for KubeRay 1.6 or later: `kubectl apply -f workflows/rayjob.yaml`. Replace the image with one that has graphops
# installed, the service account with one that can use your bucket, and the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: graphops
spec:
  entrypoint: >-
    graphops run --edges s3://my-bucket/graph/edges --nodes s3://my-bucket/graph/nodes
    --out s3://my-bucket/graphops/run --set resources.device=cuda --set resources.actors=4
    --set resources.memory=16GiB
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # a second attempt resumes the first
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token} # Ray's head does not start without a token, and KubeRay then makes one
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          serviceAccountName: graphops # KubeRay gives it the autoscaler's rights
          containers:
            - name: head
              image: registry.example.com/graphops:0.4.0
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: graphops
            containers:
              - name: worker
                image: registry.example.com/graphops:0.4.0
                resources:
                  requests: {cpu: "8", memory: 32Gi}
                  limits: {cpu: "8", memory: 32Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams:
          num-cpus: "0" # or a queue of tasks would start these too
        template:
          spec:
            serviceAccountName: graphops
            containers:
              - name: worker
                image: registry.example.com/graphops:0.4.0
                resources:
                  requests: {cpu: "4", memory: 28Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "4", memory: 28Gi, nvidia.com/gpu: 1}
