resource "azurerm_storage_account" "state" {
  name                            = "st${var.name}"
  resource_group_name             = azurerm_resource_group.this.name
  location                        = var.location
  account_tier                    = "Standard"
  account_replication_type        = "ZRS"
  shared_access_key_enabled       = false
  allow_nested_items_to_be_public = false

  # Reached through the private endpoint, and at first from wherever the state is moved in from.
  network_rules {
    default_action = "Deny"
    ip_rules       = var.bootstrap_addresses
  }

  blob_properties {
    versioning_enabled = true
  }
}

resource "azurerm_storage_container" "state" {
  name               = "tfstate"
  storage_account_id = azurerm_storage_account.state.id
}

# The workflows' identity. No instance holds it: a job gets it through OIDC, and only in this environment.
resource "azurerm_user_assigned_identity" "deploy" {
  name                = "id-${var.name}-deploy"
  resource_group_name = azurerm_resource_group.this.name
  location            = var.location
}

resource "azurerm_federated_identity_credential" "deploy" {
  name                      = "github"
  user_assigned_identity_id = azurerm_user_assigned_identity.deploy.id
  issuer                    = "https://token.actions.githubusercontent.com"
  audience                  = ["api://AzureADTokenExchange"]
  subject                   = "${var.oidc_subject_prefix}:environment:launchpad"
}

resource "azurerm_role_assignment" "deploy" {
  for_each = {
    "Owner"                         = azurerm_resource_group.this.id
    "Storage Blob Data Contributor" = azurerm_storage_container.state.id
  }

  role_definition_name = each.key
  scope                = each.value
  principal_id         = azurerm_user_assigned_identity.deploy.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_role_assignment" "operator" {
  for_each = {
    "Key Vault Secrets Officer"     = azurerm_key_vault.this.id
    "Storage Blob Data Contributor" = azurerm_storage_container.state.id
  }

  role_definition_name = each.key
  scope                = each.value
  principal_id         = var.operator_id
}
