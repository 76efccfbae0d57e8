provider "azurerm" {
  resource_provider_registrations = "none"

  features {
    virtual_machine_scale_set {
      reimage_on_manual_upgrade    = false
      roll_instances_when_required = false
    }
  }
}
