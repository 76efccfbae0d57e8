resource "azurerm_user_assigned_identity" "runners" {
  name                = "id-${var.name}-runners"
  resource_group_name = azurerm_resource_group.this.name
  location            = var.location
}

# Holds a token that can register runners. A registration token in the model would expire within an hour,
# and every reimage after that would come back without runners.
resource "azurerm_key_vault" "this" {
  name                       = "kv-${var.name}"
  resource_group_name        = azurerm_resource_group.this.name
  location                   = var.location
  tenant_id                  = data.azurerm_client_config.current.tenant_id
  sku_name                   = "standard"
  rbac_authorization_enabled = true
}

resource "azurerm_role_assignment" "runners" {
  role_definition_name = "Key Vault Secrets User"
  scope                = azurerm_key_vault.this.id
  principal_id         = azurerm_user_assigned_identity.runners.principal_id
  principal_type       = "ServicePrincipal"
}

locals {
  script = templatefile("${path.module}/runners.sh.tftpl", {
    install_launchpad = module.launchpad.install_script
    client_id         = azurerm_user_assigned_identity.runners.client_id
    vault_uri         = azurerm_key_vault.this.vault_uri
    repository        = var.repository
    runners           = var.runners
    runner_release    = var.runner_release
  })
}

resource "azurerm_linux_virtual_machine_scale_set" "runners" {
  name                = "vmss-${var.name}"
  resource_group_name = azurerm_resource_group.this.name
  location            = var.location
  sku                 = "Standard_D2plds_v5"
  instances           = var.instances
  upgrade_mode        = "Manual"
  overprovision       = false
  admin_username      = "launchpad"

  admin_ssh_key {
    username   = "launchpad"
    public_key = var.ssh_public_key
  }

  identity {
    type         = "UserAssigned"
    identity_ids = [azurerm_user_assigned_identity.runners.id]
  }

  source_image_reference {
    publisher = "Canonical"
    offer     = "ubuntu-24_04-lts"
    sku       = "server-arm64"
    version   = "latest"
  }

  os_disk {
    storage_account_type = "Standard_LRS"
    caching              = "ReadOnly"
    diff_disk_settings {
      option = "Local"
    }
  }

  network_interface {
    name    = "primary"
    primary = true
    ip_configuration {
      name      = "primary"
      primary   = true
      subnet_id = azurerm_subnet.runners.id
    }
  }

  # Unlike custom data, an extension tells Azure when it fails.
  extension {
    name                 = "runners"
    publisher            = "Microsoft.Azure.Extensions"
    type                 = "CustomScript"
    type_handler_version = "2.1"
    protected_settings   = jsonencode({ script = base64gzip(local.script) })
    # The default, but an extension that another waits for must have settings.
    settings = jsonencode({ skipDos2Unix = false })
  }

  extension {
    name                       = "health"
    publisher                  = "Microsoft.ManagedServices"
    type                       = "ApplicationHealthLinux"
    type_handler_version       = "1.0"
    provision_after_extensions = ["runners"]
    settings                   = jsonencode({ protocol = "http", port = 9739, requestPath = "/health" })
  }

  # The spare changes the size. To resize the fleet, use: az vmss scale
  lifecycle {
    ignore_changes = [instances]
  }

  depends_on = [
    azurerm_role_assignment.runners,
    azurerm_subnet_nat_gateway_association.this,
    azurerm_nat_gateway_public_ip_association.this,
    azurerm_private_endpoint.blob,
    azurerm_resource_group_template_deployment.blob_dns_link,
  ]
}
