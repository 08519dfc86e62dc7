# A GPU cluster on AWS, for `ray up cluster.yaml` from the top of this checkout. See docs/cluster.md.
# Replace each value marked CHANGE first. The launcher needs boto3 on your own machine: pip install boto3.
cluster_name: nersys
max_workers: 10
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's default security group admits SSH only. `ray dashboard cluster.yaml` tunnels the dashboard through it.

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  head_image: rayproject/ray:2.61.0-py314-cpu
  container_name: nersys
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  # Runs the drivers, and no training.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # AWS's current Ubuntu with Docker and NVIDIA's driver. Ray's default image is too old for CUDA 13, which needs 580.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # The shared storage is an S3 bucket (--out s3://BUCKET/run), which this profile may read, write and list.
      # To start workers, it also needs EC2 access, iam:PassRole and ssm:GetParameters.
      IamInstanceProfile: {Name: nersys-head}  # CHANGE
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  # Four A10Gs, with bf16, for pretraining, trials and folds.
  train:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *image
      IamInstanceProfile: &storage {Name: nersys-worker}  # CHANGE; it needs the bucket only
      BlockDeviceMappings: *disk
  # One T4, so that export checks the fp16 graph on the card that serves it.
  t4:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 4, GPU: 1, "accelerator_type:T4": 1}
    node_config:
      InstanceType: g4dn.xlarge
      ImageId: *image
      IamInstanceProfile: *storage
      BlockDeviceMappings: *disk

# Not the whole checkout, since `ray up` hashes all that is in a mount, excluded or not. It ships Ray's token by itself.
file_mounts:
  /home/ray/nersys/nersys: nersys
  /home/ray/nersys/tune_spaces: tune_spaces
  /home/ray/nersys/pyproject.toml: pyproject.toml
  /home/ray/nersys/constraints.txt: constraints.txt
  /home/ray/nersys/README.md: README.md
rsync_exclude: ["**/__pycache__"]

# Stated in full, because the launcher's defaults install a nightly Ray and open the dashboard to all interfaces.
setup_commands:
  - pip install --constraint ~/nersys/constraints.txt ~/nersys
head_setup_commands:
  - pip install boto3
worker_setup_commands:
  - pip uninstall --yes onnxruntime && pip install --constraint ~/nersys/constraints.txt onnxruntime-gpu

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
