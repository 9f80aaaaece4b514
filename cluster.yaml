# A Ray cluster for Headrace on AWS: a head, spot CPU workers and GPU workers. From a clone:
#
#   pip install boto3
#   ray up cluster.yaml          # copies this clone to each node, and installs it there
#   ray dashboard cluster.yaml   # the dashboard and its job API at 127.0.0.1:8265, through SSH
#   ray down cluster.yaml
#
# Give runs an `out` on S3, since the nodes share no disk. To start workers, the head's role
# (ray-autoscaler-v1) must be allowed ssm:GetParameters, or ImageId must be an AMI's own id.
#
# Ray's validator checks this file in the tests. It has never been launched on a cloud.

cluster_name: headrace
max_workers: 10
idle_timeout_minutes: 5

# `ray up` copies ~/.ray/auth_token to the nodes, and creates it first if need be.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: headrace
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  # A run's driver and store live here, so it is on demand and offers its CPUs to nothing else.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  # For actors and a sweep's trials, which are replaced when a node is taken back.
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: &role {Name: ray-autoscaler-v1}  # the head's, which can reach S3
  # For learners, with device=cuda.
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *role

file_mounts:
  ~/headrace: .
rsync_exclude: ["**/.git", "**/.venv*", "**/runs", "**/.env"]
rsync_filter: [.gitignore]

# From a copy, since pip builds in the folder and the mount must stay as it is.
setup_commands:
  - >-
    cd "$(mktemp -d)" && cp -r ~/headrace/. . &&
    pip install --constraint constraints.txt '.[s3,sweep]' ray==2.61.0 torch==2.13.0
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

# Headrace asks autoscaler v2 for its node types, to know how far the cluster can grow.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --metrics-export-port=8080 --autoscaling-config=~/ray_bootstrap_config.yaml
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
