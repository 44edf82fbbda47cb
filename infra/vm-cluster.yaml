# A head and spot GPU workers on AWS: ray up infra/vm-cluster.yaml
# First put in your image, MLflow server, region and instance profile.
cluster_name: cytoray
auth_mode: token # ray up copies your ~/.ray/auth_token to the nodes.
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: registry.example/cytoray:0.1.0
  container_name: cytoray
  head_run_options:
    - --env MLFLOW_TRACKING_URI=https://mlflow.example

file_mounts:
  ~/.mlflow/credentials: ~/.mlflow/credentials # MLflow's user and password, which must stay out of this file.

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # So that training never starves it.
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: cytoray-worker} # It reads --data and writes --storage, so no key is needed.
      BlockDeviceMappings: *disk

# The image holds everything. Left out, these would be Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard stays on loopback; `ray dashboard infra/vm-cluster.yaml` opens a tunnel to it.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
