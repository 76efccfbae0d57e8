# The scale set that hosts the runners. The harness adds the backend and one file from ../features.
terraform {
  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = "4.74.0" }
  }
}

variable "custom_data" { default = "v1" }
variable "sku" { default = "Standard_D2ds_v5" }
variable "instances" { default = 1 }
variable "tag" { default = "v1" }
variable "upgrade_mode" { default = "Manual" }

# How long the resources around the scale set take, and a command (such as a gate) that each then runs.
variable "before_seconds" { default = 0 }
variable "after_seconds" { default = 0 }
variable "before_command" { default = "true" }
variable "after_command" { default = "true" }

locals {
  group = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/rg-launchpad"
}

# Finishes before the model changes, so an apply that dies there leaves it out of the state.
resource "terraform_data" "before" {
  input            = var.custom_data
  triggers_replace = var.custom_data

  provisioner "local-exec" {
    command = "sleep ${var.before_seconds}; ${var.before_command}"
  }
}

resource "azurerm_linux_virtual_machine_scale_set" "launchpad" {
  name                            = "launchpad"
  resource_group_name             = basename(local.group)
  location                        = "westeurope"
  sku                             = var.sku
  instances                       = var.instances
  upgrade_mode                    = var.upgrade_mode
  overprovision                   = false
  admin_username                  = "azureuser"
  admin_password                  = "Lab-Only-Passw0rd"
  disable_password_authentication = false
  custom_data                     = base64encode(var.custom_data)
  tags                            = { revision = var.tag }

  dynamic "rolling_upgrade_policy" {
    for_each = var.upgrade_mode == "Rolling" ? [1] : []
    content {
      max_batch_instance_percent              = 20
      max_unhealthy_instance_percent          = 20
      max_unhealthy_upgraded_instance_percent = 20
      pause_time_between_batches              = "PT0S"
    }
  }

  # Rolling mode needs a health signal.
  health_probe_id = var.upgrade_mode == "Rolling" ? "${local.group}/providers/Microsoft.Network/loadBalancers/lab/probes/ssh" : null

  source_image_reference {
    publisher = "Canonical"
    offer     = "ubuntu-24_04-lts"
    sku       = "server"
    version   = "latest"
  }

  os_disk {
    caching              = "ReadOnly"
    storage_account_type = "Standard_LRS"
    diff_disk_settings { option = "Local" }
  }

  network_interface {
    name    = "nic"
    primary = true
    ip_configuration {
      name      = "ip"
      primary   = true
      subnet_id = "${local.group}/providers/Microsoft.Network/virtualNetworks/lab/subnets/runners"
    }
  }

  depends_on = [terraform_data.before]
}

resource "terraform_data" "after" {
  input            = var.custom_data
  triggers_replace = var.custom_data

  provisioner "local-exec" {
    command = "sleep ${var.after_seconds}; ${var.after_command}"
  }

  depends_on = [azurerm_linux_virtual_machine_scale_set.launchpad]
}
