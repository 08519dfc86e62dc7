# One `fit` on a cluster of its own, for `kubectl apply -f docker/rayjob.yaml` with KubeRay 1.6 or later.
# See docs/cluster.md, and replace each value marked CHANGE first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nersys-fit
spec:
  # CHANGE the bucket. The same command resumes, so a retry loses only the work since the last checkpoint.
  entrypoint: >-
    nersys fit --preset gpu --train s3://bucket/train.txt --out s3://bucket/run
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # it runs the driver, and no training
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-head
              image: &image registry.example.com/nersys-node  # CHANGE to the image from node.Dockerfile
              envFrom: &storage
                - secretRef: {name: nersys-storage}  # CHANGE; it holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        # The autoscaler cannot know the type of a GPU that is not up. To ask for one by resources.accelerator, add
        #     resources: '"{\"accelerator_type:A10G\": 1}"'
        # here, and a nodeSelector for such machines below.
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                envFrom: *storage
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
