# The Auto Scaling group that hosts the runners. The harness adds the backend.
terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "3.74.1" }
  }
}

provider "aws" {
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
  skip_get_ec2_platforms      = true
  max_retries                 = 1
  endpoints {
    autoscaling = "https://aws.lab.test"
    ec2         = "https://aws.lab.test"
  }
}

variable "name" {}
variable "custom_data" { default = "v1" }
variable "instances" { default = 1 }
variable "template_version" { default = null }
variable "refresh" { default = false }
variable "protected" { default = false }
variable "hook" { default = true }
variable "after_command" { default = "true" }

resource "aws_launch_template" "runners" {
  name                   = var.name
  user_data              = base64encode(var.custom_data)
  update_default_version = true
}

resource "aws_autoscaling_group" "runners" {
  name                      = var.name
  availability_zones        = ["us-east-1a"]
  protect_from_scale_in     = var.protected
  min_size                  = var.protected ? 0 : 1
  max_size                  = 5
  desired_capacity          = var.instances
  wait_for_capacity_timeout = "0"

  launch_template {
    id      = aws_launch_template.runners.id
    version = coalesce(var.template_version, aws_launch_template.runners.latest_version)
  }

  dynamic "instance_refresh" {
    for_each = var.refresh ? [1] : []
    content {
      strategy = "Rolling"
    }
  }
}

resource "aws_autoscaling_lifecycle_hook" "launchpad" {
  count = var.hook ? 1 : 0

  name                   = "launchpad"
  autoscaling_group_name = aws_autoscaling_group.runners.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 30
}

resource "terraform_data" "after" {
  input            = var.custom_data
  triggers_replace = var.custom_data

  provisioner "local-exec" {
    command = var.after_command
  }

  depends_on = [aws_autoscaling_group.runners, aws_launch_template.runners]
}
