# A complete launchpad: one arm64 instance with five runners, private state, and Launchpad.
terraform {
  required_version = ">= 1.5"
  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = ">= 4.74, < 6.0" }
  }
}

provider "azurerm" {
  storage_use_azuread = true
  # The workflows' identity owns one resource group, and cannot register providers.
  resource_provider_registrations = "none"
  features {
    virtual_machine_scale_set {
      roll_instances_when_required = false
    }
    # So that the first apply works from outside the network.
    storage {
      data_plane_available = false
    }
  }
}

data "azurerm_client_config" "current" {}

resource "azurerm_resource_group" "this" {
  name     = "rg-${var.name}"
  location = var.location
}

module "launchpad" {
  source = "../azure"

  scale_set_id       = azurerm_linux_virtual_machine_scale_set.runners.id
  principal_id       = azurerm_user_assigned_identity.runners.principal_id
  client_id          = azurerm_user_assigned_identity.runners.client_id
  storage_account_id = azurerm_storage_account.state.id
  blob_endpoint      = azurerm_storage_account.state.primary_blob_endpoint
  state_containers   = [azurerm_storage_container.state.name]
  isolate_identity   = true
  spare              = true
  release_url        = var.release_url
  checksums          = var.checksums
  settings           = { fleet = { runners = var.runners, health_timeout = "40m" }, monitor = { listen = "127.0.0.1:9739" } }
}

output "fleet_id" {
  description = "For the repository's variable FLEET_ID."
  value       = azurerm_linux_virtual_machine_scale_set.runners.id
}

output "deploy_client_id" {
  description = "For the repository's variable ARM_CLIENT_ID."
  value       = azurerm_user_assigned_identity.deploy.client_id
}

output "key_vault" {
  description = "Put the secret github-token here. The first instance waits for it."
  value       = azurerm_key_vault.this.name
}
