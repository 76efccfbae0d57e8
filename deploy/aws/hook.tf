# Launchpad finds the hook by this name. It sends heartbeats until the instance is drained, which AWS allows for
# 100 times the timeout. An instance that has died holds its place for one timeout.
resource "aws_autoscaling_lifecycle_hook" "this" {
  name                   = "launchpad"
  autoscaling_group_name = local.group.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = var.heartbeat_timeout
  default_result         = "CONTINUE"
}
