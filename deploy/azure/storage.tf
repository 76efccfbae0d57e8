resource "azurerm_storage_container" "store" {
  name               = var.container_name
  storage_account_id = var.storage_account_id
}

# With versioning on, every write of the record adds a version.
resource "azurerm_storage_management_policy" "this" {
  count = var.version_expiry_days == null ? 0 : 1

  storage_account_id = var.storage_account_id

  rule {
    name    = "launchpadversions"
    enabled = true
    filters {
      blob_types   = ["blockBlob"]
      prefix_match = ["${azurerm_storage_container.store.name}/"]
    }
    actions {
      version {
        delete_after_days_since_creation = var.version_expiry_days
      }
    }
  }
}
